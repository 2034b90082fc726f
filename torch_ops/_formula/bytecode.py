"""Finds the instructions of a function that look a key up in a set or a dict."""

import dis
import functools
from collections import ChainMap
from types import CodeType, FrameType

_JUMPS = {*dis.hasjrel, *dis.hasjabs}


def _names_a_variable(instruction: dis.Instruction) -> bool:
    kinds = ("LOAD_FAST", "LOAD_DEREF", "LOAD_GLOBAL", "LOAD_NAME")
    return any(kind in instruction.opname for kind in kinds)


def _is_subscript(instruction: dis.Instruction) -> bool:
    name = instruction.opname
    return name == "BINARY_SUBSCR" or (name == "BINARY_OP" and instruction.argrepr == "[]")


@functools.lru_cache(maxsize=256)
def lookups_in(code: CodeType) -> dict[int, dis.Instruction | None]:
    """The offsets of `k in c`, `c.get(k)` and `c[k]`, each with the instruction that gave `c`."""
    found: dict[int, dis.Instruction | None] = {}
    depth, previous = 0, None
    depth_at: dict[int, int] = {}  # of the stack, at the targets of jumps
    pushed: dict[int, dis.Instruction] = {}  # the last instruction that left each depth
    getting: dict[int, dis.Instruction | None] = {}  # by depth, a `c.get` that awaits its call
    for this in dis.get_instructions(code):
        before = depth_at.get(this.offset, depth)
        depth = before + dis.stack_effect(this.opcode, this.arg, jump=False)
        if this.opcode in _JUMPS:
            depth_at[this.argval] = before + dis.stack_effect(this.opcode, this.arg, jump=True)
        if this.opname == "CONTAINS_OP":
            found[this.offset] = previous
            if previous and previous.opname == "BUILD_SET":  # `0 in {h, w}` hashes as it builds
                found[previous.offset] = None
        elif this.opname in ("LOAD_METHOD", "LOAD_ATTR") and this.argval == "get":
            if depth > before:
                getting[before] = previous
        elif this.opname.startswith("CALL") and depth in getting:
            found[this.offset] = getting.pop(depth)
            if previous and previous.opname == "PRECALL":  # Python 3.11 may call from there
                found[previous.offset] = found[this.offset]
        elif _is_subscript(this) and depth in pushed and _names_a_variable(pushed[depth]):
            found[this.offset] = pushed[depth]
        if this.opname != "EXTENDED_ARG":
            pushed[depth] = previous = this
    return found


def value_of(instruction: dis.Instruction | None, frame: FrameType) -> object:
    """What `instruction` pushed, if that is a constant or a variable. Otherwise None."""
    if instruction is None:
        return None
    if instruction.opname == "LOAD_CONST":
        return instruction.argval
    if not _names_a_variable(instruction):
        return None
    name = instruction.argval  # from Python 3.13, one instruction may load two variables
    return ChainMap(frame.f_locals, frame.f_globals).get(
        name if isinstance(name, str) else name[-1]
    )
