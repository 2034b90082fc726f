"""From a call that has not been seen to its plan."""

import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

import torch
from torch import Tensor
from torch._functorch.pyfunctorch import temporarily_clear_interpreter_stack
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import _disable_current_modes

from .._formula.context import recording
from .._tensor.trees import mapped
from .errors import FuseError, refusal
from .masks import DEPENDS_ON_MASK
from .numbers import plain
from .plan import Plan
from .record import Record
from .recorder import Recorder
from .template import Template
from .watching import watching

_WARNING_BUILD = 8


@contextmanager
def _out_of_sight() -> Iterator[None]:
    """Hides a trace from the caller's transforms and modes, and leaves its grad mode."""
    has_grad = torch.is_grad_enabled()
    with temporarily_clear_interpreter_stack(), _disable_current_modes():  # noqa: SIM117
        with torch.inference_mode(False), torch.set_grad_enabled(has_grad):
            yield


def _is_size(thing: object) -> bool:
    return isinstance(thing, torch.Size)


class Tracer:
    """For one function."""

    def __init__(
        self, function: Callable[..., Any], name: str, survey: Callable[..., Any], sharded: bool
    ) -> None:
        self.sharded = sharded
        self._function, self._name, self._survey = function, name, survey
        self._templates: dict[Any, tuple[list[Template], set[int]]] = {}  # by structure
        self._ops: set[object] = set()
        self.lock = threading.RLock()

    def plan(self, args: Any, kwargs: Any) -> Plan:
        with _out_of_sight(), closing(Recorder(self.sharded)) as recorder:
            _, tensors, kept = self._survey(args, kwargs)
            structure, results = self._run(recorder, args, kwargs, kept)
            positions = {id(x): k for k, x in enumerate(tensors)}
            outputs: list[Tensor] = []
            with recording(recorder), recorder.quiet():
                leaves = [self._leaf(recorder, y, outputs) for y in results]
            record, plan = recorder.finish(outputs), Plan(tensors, kept)
            if record.calls or outputs:
                inputs = [recorder.inputs[k] for k in record.inputs]
                devices = {
                    x.device for x in (*inputs, *outputs) if x.ndim or x.device.type != "cpu"
                }
                if len(devices) > 1:
                    raise refusal(self._name, "one operator runs on one device")
                template, values = self._template_for(record)
                plan.use(
                    template,
                    record,
                    values,
                    inputs,
                    positions,
                    devices.pop() if devices else torch.device("cpu"),
                )
            plan.returns(structure, leaves, positions)
            return plan

    def _run(
        self, recorder: Recorder, args: Any, kwargs: Any, kept: Sequence[Any]
    ) -> tuple[Any, list[Any]]:
        proxies: dict[int, Tensor] = {}

        def stand_in(x: Any) -> Any:
            if isinstance(x, Tensor) and id(x) not in proxies:
                proxies[id(x)] = recorder.add_input(
                    x, is_captured=isinstance(x, torch.nn.Parameter)
                )
            return proxies[id(x)] if isinstance(x, Tensor) else x

        states = [vars(x) for x in kept if isinstance(x, torch.nn.Module)]
        states += [state[kind] for state in states for kind in ("_parameters", "_buffers")]
        states += [x for x in kept if type(x) is dict]
        before = [dict(state) for state in states]
        try:
            with watching(recorder):
                with recorder.quiet():
                    given = pytree.tree_map(stand_in, (args, kwargs), is_leaf=_is_size)
                result = self._function(*given[0], **given[1])
        finally:
            left = [_restore(state, old, recorder) for state, old in zip(states, before)]
        if names := [name for own in left for name in own]:
            reason = f"it leaves a traced tensor in `{names[0]}`. Return it, or write in place"
            raise refusal(self._name, reason)
        results, structure = pytree.tree_flatten(result, _is_size)
        return structure, results

    def _leaf(self, recorder: Recorder, y: Any, outputs: list[Tensor]) -> tuple[str, Any]:
        if not isinstance(y, Tensor):
            if any(
                isinstance(x, Tensor) and recorder.is_traced(x)
                for x in pytree.tree_leaves(getattr(y, "__dict__", None))
            ):
                raise refusal(
                    self._name, f"it returns a {type(y).__name__}. Return a tuple or a dict"
                )
            return "plain", mapped(plain, y)
        if recorder.selections.holds(y):
            raise refusal(f"the result of {self._name}", DEPENDS_ON_MASK)
        number = recorder.ref(y).tensor
        if number in recorder.inputs:
            return "given", recorder.inputs[number]
        if y.requires_grad and not recorder.has_grad and not y._is_view():
            raise refusal(self._name, "it turns gradients on, and its caller has them off")
        if not any(y is other for other in outputs):
            outputs.append(y)
        position = next(k for k, other in enumerate(outputs) if other is y)
        has_history = recorder.has_grad and any(x.requires_grad for x in recorder.inputs.values())
        requires_grad = recorder.stand_in(y).requires_grad
        is_detached = has_history and not requires_grad and y.dtype.to_real().is_floating_point
        return "output", (position, recorder.infos[number].order, is_detached)

    def _template_for(self, record: Record) -> tuple[Template, dict[str, Any]]:
        templates, varying = self._templates.setdefault(record.structure(), ([], set()))
        for template in reversed(templates):
            if (values := template.values_for(record)) is not None:
                return template, values
        varying |= record.varying | (templates[-1].changed_numbers(record) if templates else set())
        templates.append(template := Template(record, varying, self._name, self.sharded))
        if template.op not in self._ops and len(self._ops) + 1 == _WARNING_BUILD:
            warnings.warn(
                f"{self._name} is being built for the eighth time. Each new path through it, loop "
                "count, dtype, memory order or pattern of sizes of 1 needs a build of its own",
                stacklevel=5,
            )
        self._ops.add(template.op)
        if (values := template.values_for(record)) is None:
            raise FuseError(f"cannot fuse {self._name}: a size of 2^31 or more is computed in it")
        return template, values


def _restore(state: dict[str, Any], old: dict[str, Any], recorder: Recorder) -> list[str]:
    """Takes traced tensors out of a module or of globals again, and returns their names."""
    is_traced = lambda x: isinstance(x, Tensor) and recorder.is_traced(x)
    names = [
        n
        for n, x in state.items()
        if x is not old.get(n) and any(map(is_traced, pytree.tree_leaves(x)))
    ]
    for name in names:
        state.update({name: old[name]}) if name in old else state.pop(name)
    return names
