"""Cloud-in-cell deposition: each particle shares its mass between four cells of a periodic grid."""

import torch
from torch import Tensor

import torch_ops as to

lib = to.Library("particles")


@lib.formula("[p, 2], [p] -> [size, size]")
def deposit(position: Tensor, mass: Tensor, size: int):
    def share(k, down, right):
        y, x = position[k, 0], position[k, 1]
        top, left = to.floor(y), to.floor(x)
        fraction = to.where(down == 1, y - top, 1 + top - y)
        fraction = fraction * to.where(right == 1, x - left, 1 + left - x)
        return (top.long() + down, left.long() + right), mass[k] * fraction

    return to.scatter_add((size, size), (mass.shape[0], 2, 2), share, boundary="circular")


def deposit_torch(position: Tensor, mass: Tensor, size: int) -> Tensor:
    grid, corner = mass.new_zeros(size, size), position.floor()
    for offset in position.new_tensor([[0, 0], [0, 1], [1, 0], [1, 1]]):
        fraction = torch.where(offset == 1, position - corner, 1 + corner - position).prod(1)
        cells = (corner + offset).long() % size
        grid = grid.index_put(cells.unbind(1), mass * fraction, accumulate=True)
    return grid


if __name__ == "__main__":
    inputs = 64 * torch.rand(10_000, 2), torch.rand(10_000), 64
    torch.testing.assert_close(deposit(*inputs), deposit_torch(*inputs))
    print(f"mass of the particles {inputs[1].sum():.2f}, on the grid {deposit(*inputs).sum():.2f}")
