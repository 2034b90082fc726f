"""Cross-entropy with label smoothing and ignored labels. It stores no table of probabilities."""

import torch
import torch.nn.functional as F
from torch import Tensor

import torch_ops as to

lib = to.Library("losses")


@lib.formula("[..., n], int64[...] -> [...]")
def cross_entropy(logits: Tensor, label: Tensor, smoothing: float = 0.0, ignore: int = -100):
    (n,) = logits.shape
    top = to.detach(to.amax(n, lambda k: logits[k]))
    log_total = to.log(to.sum(n, lambda k: to.exp(logits[k] - top)))
    # The guard keeps a masked logit of -inf from giving 0 * inf.
    spread = to.where(smoothing > 0, smoothing * to.sum(n, lambda k: top - logits[k]) / n, 0)
    return to.where(
        label == ignore, 0, log_total + (1 - smoothing) * (top - logits[label]) + spread
    )


def cross_entropy_torch(
    logits: Tensor, label: Tensor, smoothing: float = 0.0, ignore: int = -100
) -> Tensor:
    options = {"reduction": "none", "label_smoothing": smoothing, "ignore_index": ignore}
    return F.cross_entropy(logits.flatten(0, -2), label.flatten(), **options).view(label.shape)


if __name__ == "__main__":
    inputs = torch.randn(4, 1000), torch.tensor([7, -100, 999, 0]), 0.1
    torch.testing.assert_close(cross_entropy(*inputs), cross_entropy_torch(*inputs))
    print(cross_entropy(*inputs))
