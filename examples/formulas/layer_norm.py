"""A residual connection and layer normalisation, fused. Activations have their own dtype."""

import torch
import torch.nn.functional as F
from torch import Tensor

import torch_ops as to

lib = to.Library("normalisation")


@lib.formula("T[..., n], T[..., n], [n], [n] -> T[..., n], T[..., n]")
def add_layer_norm(x: Tensor, residual: Tensor, weight: Tensor, bias: Tensor, eps: float = 1e-5):
    (n,) = x.shape
    total = to.stage(n, lambda i: x[i] + residual[i])
    mean = to.sum(n, lambda k: total[k]) / n
    scale = to.rsqrt(to.sum(n, lambda k: (total[k] - mean) ** 2) / n + eps)
    return lambda i: (total[i] - mean) * scale * weight[i] + bias[i], total


def add_layer_norm_torch(
    x: Tensor, residual: Tensor, weight: Tensor, bias: Tensor, eps: float = 1e-5
) -> tuple[Tensor, Tensor]:
    total = x.to(weight.dtype) + residual
    return F.layer_norm(total, weight.shape, weight, bias, eps).to(x.dtype), total.to(x.dtype)


if __name__ == "__main__":
    inputs = *torch.randn(2, 8, 512, dtype=torch.bfloat16), torch.rand(512), torch.rand(512)
    torch.testing.assert_close(add_layer_norm(*inputs), add_layer_norm_torch(*inputs))
    print(add_layer_norm)
