"""A sparse matrix in compressed rows times a dense one, with gradients for both."""

import torch
from torch import Tensor

import torch_ops as to

lib = to.Library("sparse_rows")


@lib.formula("int64[r], int64[e], [e], [n, d] -> [r - 1, d]")
def sparse_product(starts: Tensor, columns: Tensor, values: Tensor, dense: Tensor):
    def element(i, j):
        row = to.range(starts[i], starts[i + 1])
        return to.sum(row, lambda k: values[k] * dense[columns[k], j])

    return element


def sparse_product_torch(starts: Tensor, columns: Tensor, values: Tensor, dense: Tensor) -> Tensor:
    rows = torch.repeat_interleave(starts.diff())
    zeros = dense.new_zeros(len(starts) - 1, dense.shape[1])
    return zeros.index_add(0, rows, values[:, None] * dense[columns])


def compress(matrix: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The starts, columns and values of the elements that are not zero."""
    rows, columns = matrix.nonzero(as_tuple=True)
    return (
        torch.searchsorted(rows.contiguous(), torch.arange(len(matrix) + 1)),
        columns,
        matrix[rows, columns],
    )


if __name__ == "__main__":
    matrix, dense = torch.randn(300, 200) * (torch.rand(300, 200) < 0.05), torch.randn(200, 64)
    torch.testing.assert_close(sparse_product(*compress(matrix), dense), matrix @ dense)
    print(sparse_product)
