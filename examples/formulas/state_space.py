"""A small selective state-space model that reads scikit-learn's digits one pixel at a time."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import torch_ops as to

lib = to.Library("state_space")
STATES = 16


@lib.formula("[..., t, d], [..., t, d], [d, 16], [..., t, 16], [..., t, 16] -> [..., t, d]")
def selective_scan(u, delta, A, B, C):
    def state(h, t, d, k):
        return to.exp(delta[t, d] * A[d, k]) * h[t - 1, d, k] + delta[t, d] * u[t, d] * B[t, k]

    h = to.recurrence((*u.shape, STATES), state, boundary=0)
    return lambda t, d: to.sum(STATES, lambda k: C[t, k] * h[t, d, k])


def selective_scan_torch(u: Tensor, delta: Tensor, A: Tensor, B: Tensor, C: Tensor) -> Tensor:
    h, readouts = u.new_zeros(len(u), *A.shape), []
    for t in range(u.shape[1]):
        step = delta[:, t, :, None]
        h = torch.exp(step * A) * h + step * u[:, t, :, None] * B[:, t, None]
        readouts.append((C[:, t, None] * h).sum(-1))
    return torch.stack(readouts, 1)


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.parts = [width, width, width, STATES, STATES]
        self.project = nn.Linear(width, sum(self.parts))
        self.log_rates = nn.Parameter(torch.linspace(-3, 1, STATES).repeat(width, 1))
        self.mix = nn.Linear(width, width)

    def forward(self, x: Tensor) -> Tensor:
        u, gate, delta, B, C = self.project(self.norm(x)).split(self.parts, -1)
        y = selective_scan(u, F.softplus(delta - 2), -self.log_rates.exp(), B, C)
        return x + self.mix(y * F.silu(gate))


class Classifier(nn.Module):
    def __init__(self, width: int = 24, length: int = 64) -> None:
        super().__init__()
        self.ink = nn.Parameter(torch.randn(length, width))
        self.place = nn.Parameter(0.1 * torch.randn(length, width))
        self.block = Block(width)
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 10))

    def forward(self, pixels: Tensor) -> Tensor:
        # The last pixel is nearly always blank, so all that the head learns came through the state.
        return self.head(self.block(pixels[..., None] * self.ink + self.place)[:, -1])


def main(epochs: int = 10) -> float:
    from sklearn.datasets import load_digits

    torch.manual_seed(0)
    digits = load_digits()
    pixels, labels = torch.tensor(digits.data).float() / 16, torch.tensor(digits.target)
    held_out, training = torch.randperm(len(pixels)).tensor_split([360])
    model = Classifier()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
    for epoch in range(epochs):
        for batch in training[torch.randperm(len(training))].split(64):
            optimizer.zero_grad()
            F.cross_entropy(model(pixels[batch]), labels[batch]).backward()
            optimizer.step()
        with torch.no_grad():
            right = model(pixels[held_out]).argmax(1) == labels[held_out]
        accuracy = right.float().mean().item()
        print(f"epoch {epoch + 1}: {accuracy:.1%} of the held-out digits")
    return accuracy


if __name__ == "__main__":
    main()
