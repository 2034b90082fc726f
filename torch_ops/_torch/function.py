"""`op.function`: an operator as a `torch.autograd.Function`."""

from typing import Any

import torch

from .._core.registry import faces


def _is_differentiable(tensor: torch.Tensor) -> bool:
    return bool(tensor.is_floating_point() or tensor.is_complex())


def make_function(name: str) -> Any:
    """It finds the operator by name, since Dynamo cannot follow an object in its closure."""

    class Function(torch.autograd.Function):
        """`apply` is the operator itself. The other methods are for subclasses and Dynamo."""

        generate_vmap_rule = True

        @classmethod
        def apply(cls, /, *args: Any, **kwargs: Any) -> Any:
            return (
                faces[name](*args, **kwargs) if cls is Function else super().apply(*args, **kwargs)
            )

        @staticmethod
        def forward(*args: Any) -> Any:
            return faces[name](*args)

        @staticmethod
        def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
            ctx.save_for_backward(*(x if isinstance(x, torch.Tensor) else None for x in inputs))
            ctx.others = [None if isinstance(x, torch.Tensor) else x for x in inputs]

        @staticmethod
        def backward(ctx: Any, *seeds: Any) -> tuple[Any, ...]:
            args = [o if t is None else t for t, o in zip(ctx.saved_tensors, ctx.others)]
            varied = {k: x for k, x in enumerate(args) if ctx.needs_input_grad[k]}
            real: list[int] = []

            def run(given: dict[int, Any]) -> list[Any]:
                result = faces[name](*[given.get(k, x) for k, x in enumerate(args)])
                outputs = result if isinstance(result, tuple) else (result,)
                real.extend([k for k, y in enumerate(outputs) if _is_differentiable(y)])
                return [outputs[k] for k in real]

            _, pull_back = torch.func.vjp(run, varied)
            (gradients,) = pull_back([seeds[k] for k in real])
            return tuple(gradients.get(k) for k in range(len(args)))

    Function.__name__ = Function.__qualname__ = name.partition("::")[2]
    return Function
