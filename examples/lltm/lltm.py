"""An LLTM cell, an LSTM without a forget gate, whose pointwise work is one kernel each way.

The matrix product stays with PyTorch. Run this file to train the cell on running sums.
"""

import torch
from torch import Tensor, nn

import torch_ops as to

lib = to.Library("lltm", sources=["lltm.cpp", "lltm.cu"])


@lib.kernel("[b, 3, s], [b, s] -> [b, s], [b, s], saved[b, 3, s]", zeroed=False)
def lltm_gates(gates: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]: ...


# The names ask for the new cell, the saved activations, and the gradients of both results.
@lib.kernel("[b, s], [b, 3, s], [b, s], [b, s] -> [b, 3, s], [b, s]", zeroed=False)
def lltm_gates_backward(
    out1: Tensor, out2: Tensor, grad_out0: Tensor, grad_out1: Tensor
) -> tuple[Tensor, Tensor]: ...


lltm_gates.register_backward(lltm_gates_backward)


class LLTM(nn.Module):
    def __init__(self, features: int, units: int) -> None:
        super().__init__()
        self.units = units
        self.linear = nn.Linear(units + features, 3 * units)

    def forward(self, x: Tensor, hidden: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
        gates = self.linear(torch.cat([hidden, x], dim=1))
        return lltm_gates(gates.view(-1, 3, self.units), cell)


def train(steps: int = 300, length: int = 8, batch: int = 64, units: int = 16) -> list[float]:
    """Teaches a cell to add up a sequence, and returns the loss at each step."""
    lltm, readout = LLTM(1, units), nn.Linear(units, 1)
    optimizer = torch.optim.Adam([*lltm.parameters(), *readout.parameters()], lr=0.02)
    losses = []
    for _ in range(steps):
        sequence = torch.rand(length, batch, 1) - 0.5
        hidden = cell = torch.zeros(batch, units)
        for x in sequence:
            hidden, cell = lltm(x, hidden, cell)
        loss = nn.functional.mse_loss(readout(hidden), sequence.sum(0))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


if __name__ == "__main__":
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        history = train()
    print(f"loss {history[0]:.4f} at the first step, {history[-1]:.4f} at the last")
