"""What a definition traces at once."""

import itertools
from contextlib import suppress

import torch

from .._formula.values import KindError
from .inlining import make_table
from .members import Traced, traced
from .recipe import Choice, Recipe


def default_constants(recipe: Recipe) -> tuple[tuple[str, object], ...] | None:
    """None if some static parameter has no default."""
    parameters = recipe.python.parameters
    if any(parameters[name].default is parameters[name].empty for name in recipe.statics):
        return None
    absent = [
        spec.name for spec in recipe.signature.inputs if parameters[spec.name].default is None
    ]
    return tuple((name, parameters[name].default) for name in (*recipe.statics, *absent))


def choices_of(
    recipe: Recipe, constants: tuple[tuple[str, object], ...], dtype: torch.dtype
) -> list[Choice]:
    """For calls in `dtype`. If that is complex, any of the inputs may be: first all, then fewer."""
    present = recipe.present(Choice(constants))
    free = [spec.name for spec in present if spec.dtype is None] if dtype.is_complex else []
    fixed = recipe.always_complex() & {spec.name for spec in present}
    dtypes = (dtype.to_real(),) * len(recipe.signature.groups)
    counts = range(len(free), 0, -1) if free else [0]
    mixes = (mix for count in counts for mix in itertools.combinations(free, count))
    return [Choice(constants, fixed | {*mix}, dtypes) for mix in itertools.islice(mixes, 64)]


def first_trace(recipe: Recipe) -> tuple[Choice, Traced] | None:
    """Of the defaults, so that a mistake shows at the definition."""
    constants = default_constants(recipe)
    if constants is None:
        return None
    real = torch.float32 if torch.float32 in recipe.dtypes else recipe.dtypes[0]
    dtypes = dict.fromkeys([next((d for d in recipe.dtypes if d.is_complex), real), real])
    first, *others = (c for dtype in dtypes for c in choices_of(recipe, constants, dtype))
    try:
        return first, traced(recipe, first, make_table)
    except KindError:
        for choice in others:
            with suppress(KindError):
                return choice, traced(recipe, choice, make_table)
        raise


def is_native(recipe: Recipe, first: Traced) -> bool:
    """Whether one trace serves every call, with the arguments as they come."""
    if recipe.has_options or first.signature is not recipe.signature:
        return False
    if not first.findings.reads_dtype:
        return True
    for dtypes in itertools.product(recipe.dtypes, repeat=len(recipe.signature.groups)):
        try:
            if traced(recipe, Choice(dtypes=dtypes), make_table).digest != first.digest:
                return False
        except Exception:  # as an `assert` on the dtype; a call in that dtype will raise it
            return False
    return True
