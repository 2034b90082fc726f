"""Tensors with no data. PyTorch's own rules give their sizes, strides, dtypes and errors."""

from typing import Any

import torch

from .._formula.context import active_recorder
from .._tensor.trees import leaves, mapped
from .errors import refusal

DEPENDS_ON_DATA = "it needs a tensor's values, which are known only when the operator runs"


class Proxy(torch.Tensor):
    """It says that it is on a real device, so autocast and the user's code treat it as such."""

    meta: torch.Tensor
    recorder: object
    constant: torch.Tensor | None = None  # its values, if they are known

    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls: Any, meta: torch.Tensor, device: torch.device) -> Any:
        proxy = torch.Tensor._make_wrapper_subclass(
            cls, meta.shape, meta.stride(), meta.storage_offset(), dtype=meta.dtype, device=device
        )
        proxy.meta, proxy.recorder = meta, active_recorder()
        return proxy

    def take_layout_of(self, view: "Proxy") -> None:
        self.meta = meta = view.meta
        with torch._C._DisableTorchDispatch(), torch._C._AutoDispatchBelowAutograd():
            self.as_strided_(meta.shape, meta.stride(), meta.storage_offset())

    def __repr__(self) -> str:  # type: ignore[override]
        return f"tensor(..., size={tuple(self.meta.shape)}, dtype={self.meta.dtype})"

    @classmethod
    def __torch_dispatch__(
        cls, function: Any, _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        proxies = [x for x in leaves((args, kwargs)) if isinstance(x, Proxy)]
        recorder = active_recorder()
        if any(proxy.recorder is not recorder for proxy in proxies):
            raise refusal(str(function), "its tensor was kept from a trace, and has no data")
        if function is torch.ops.aten._local_scalar_dense.default and args[0].constant is not None:
            recorder.read_constants.append(args[0])
            return args[0].constant.item()
        devices = [proxy.device for proxy in proxies]
        device = next((device for device in devices if device.type != "cpu"), devices[0])
        return on_meta(function, args, kwargs or {}, device)


def on_meta(function: Any, args: Any, kwargs: Any, device: torch.device) -> Any:
    if kwargs.get("device") is not None:
        device, kwargs = (
            torch.empty(0, device=kwargs["device"]).device,
            {**kwargs, "device": "meta"},
        )
    given: dict[int, torch.Tensor] = {}

    def unwrap(x: Any) -> Any:
        if not isinstance(x, torch.Tensor):
            return x
        meta = x.meta if isinstance(x, Proxy) else meta_like(x)
        given[id(meta)] = x
        return meta

    try:
        with torch._C._DisableAutocast():
            result = function(*mapped(unwrap, args), **mapped(unwrap, kwargs))
    except (NotImplementedError, RuntimeError) as error:
        if not isinstance(error, NotImplementedError) and "meta" not in str(error).lower():
            raise
        raise refusal(str(function), DEPENDS_ON_DATA) from None
    wrap = lambda y: given[id(y)] if id(y) in given else Proxy(y, device)
    return mapped(lambda y: wrap(y) if isinstance(y, torch.Tensor) else y, result)


def meta_like(x: torch.Tensor) -> torch.Tensor:
    return torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device="meta")


class _Attach(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, proxy: Proxy, _leaf: torch.Tensor) -> Proxy:
        ctx.mark_dirty(proxy)
        return proxy


def proxy_like(x: torch.Tensor, requires_grad: bool) -> Proxy:
    """It is never a leaf that requires grad, which could not be written."""
    proxy = Proxy(meta_like(x), x.device)
    if requires_grad:
        attach(proxy)
    return proxy  # type: ignore[no-any-return]


def attach(proxy: Proxy) -> None:
    with torch.enable_grad():
        _Attach.apply(proxy, torch.empty(0, requires_grad=True))
