"""ReLU with a hand-written forward and backward, for the CPU and for CUDA."""

import torch
from torch import Tensor

import torch_ops as to

lib = to.Library("act", sources=["relu.cpp", "relu.cu"])
FLOATS = [torch.float32, torch.float64, torch.float16, torch.bfloat16]


@lib.kernel("[...] -> [...]", dtypes=FLOATS, zeroed=False)
def relu(x: Tensor) -> Tensor: ...


@lib.kernel("[...], [...] -> [...]", dtypes=FLOATS, zeroed=False)
def relu_backward(out: Tensor, grad_out: Tensor) -> Tensor: ...


relu.register_backward(relu_backward)


# The backward is linear in `grad_out`, so it is its own derivative, at every order.
@relu_backward.register_backward
def _(out: Tensor, grad_out_: Tensor) -> tuple[None, Tensor]:
    return None, relu_backward(out, grad_out_)


if __name__ == "__main__":
    device = "cuda" if torch.cuda.is_available() else "cpu"
    x = torch.tensor([-1.0, 0.0, 2.0], device=device, requires_grad=True)
    relu(x).sum().backward()
    print(f"on {device}: relu {relu(x).tolist()}, gradient {x.grad}")
