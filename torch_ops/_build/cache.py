"""Finds a build in the cache, or runs it once among all the processes that want it."""

import atexit
import json
import os
import re
import shutil
import sys
import tempfile
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import astuple, dataclass, field
from pathlib import Path

from .errors import BuildError
from .inputs import Watch, digest, files_read, read_input
from .paths import VERSION
from .levels import describe_cpu
from .lock import build_lock
from .ninja import Step, run_ninja, search_paths, write_ninja
from .store import Store, cache_root, size_limit
from .toolchain import identify

_ATTEMPTS = 4
_COMPILER_SETTINGS = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "NVCC_CCBIN", "LD_RUN_PATH")


@dataclass(frozen=True)
class Recipe:
    """A build, spelled out in full. Its entry keeps what the link steps make, and `generated`."""

    name: str
    subject: str
    steps: Sequence[Step]
    generated: Mapping[str, str] = field(default_factory=dict)
    sources: Sequence[str] = ()  # files outside the build folder that are known to be read
    searched: Sequence[str] = ()  # the user's folders on the include path
    links: Mapping[str, Path] = field(default_factory=dict)  # symbolic links to make
    tied_to: object = None  # whatever else the result depends on, as JSON
    verbose: bool = False
    notice: str = ""  # printed if the build is not in the cache


def is_set(variable: str) -> bool:
    return os.environ.get(variable, "").lower() not in ("", "0", "false", "no", "off")


def _slot(recipe: Recipe) -> str:
    tools = sorted({tuple(step.tool) for step in recipe.steps})
    words = {word for step in recipe.steps for word in (*step.tool, *step.flags)}
    try:
        sources = {path: read_input(path)[0] for path in recipe.sources}
    except OSError as error:
        raise BuildError(
            f"could not build {recipe.subject}: cannot read {error.filename}: {error.strerror}"
        ) from None
    key = [
        VERSION,
        [astuple(step) for step in recipe.steps],
        [identify(tool) for tool in tools],
        recipe.generated,
        sources,
        recipe.tied_to,
        search_paths(),
        [os.environ.get(name) for name in _COMPILER_SETTINGS],
        describe_cpu() if any("=native" in word for word in words) else None,
    ]
    label = re.sub(r"\W", "_", recipe.name, flags=re.ASCII)[:64] or "_"
    return f"{label}-{digest(json.dumps(key, sort_keys=True).encode())}"


_fallbacks: list[Store] = []


def _remove_unless_forked(folder: str, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)


def _fallback(reason: OSError) -> Store:
    """A private folder that lasts as long as the process, for when the cache is not writable."""
    if not _fallbacks:
        folder = tempfile.mkdtemp(prefix="torch-ops-")
        atexit.register(_remove_unless_forked, folder, os.getpid())
        store = Store(Path(folder))
        _fallbacks.append(store)
        if _fallbacks[0] is store:
            warnings.warn(
                f"torch-ops cannot write to its cache, {cache_root()} ({reason.strerror}), and "
                "builds in a temporary folder. Set TORCH_OPS_CACHE_DIR to keep builds.",
                RuntimeWarning,
                stacklevel=2,
            )
    return _fallbacks[0]


def _compile(recipe: Recipe, folder: Path, heartbeat: Callable[[], None]) -> None:
    if recipe.notice:
        print(recipe.notice, file=sys.stderr)
    for name, text in recipe.generated.items():
        (folder / name).write_bytes(text.encode(errors="surrogateescape"))
    for name, target in recipe.links.items():
        (folder / name).symlink_to(target)
    write_ninja(folder, recipe.steps)
    run_ninja(folder, recipe.subject, recipe.verbose, heartbeat)


def _build(
    recipe: Recipe, slot: str, store: Store, heartbeat: Callable[[], None], expected: set[str]
) -> Path | None:
    """Returns None, having added to `expected`, if a file changed while it was being compiled."""
    store.remove_abandoned()
    with store.private_folder() as folder:
        watch = Watch(expected)
        try:
            _compile(recipe, folder, heartbeat)
            paths = sorted({*recipe.sources, *files_read(folder)})
            expected.update(paths)
            inputs = {path: read_input(path) for path in paths}
        except FileNotFoundError:
            return None
        except BuildError:
            if not folder.exists():
                return None  # the cache folder was deleted under the compiler
            raise
        if watch.disturbed(paths) or _slot(recipe) != slot:
            return None
        outputs = [step.output for step in recipe.steps if step.rule == "link"]
        searched = [*recipe.searched, *(f for fs in search_paths().values() for f in fs)]
        return store.publish(
            slot, folder, [*outputs, *recipe.generated], recipe.subject, inputs, searched
        )


def _find_or_build(recipe: Recipe, expected: set[str]) -> Path | None:
    slot, store = _slot(recipe), Store(cache_root())
    for candidate in (store, *_fallbacks):
        if entry := candidate.find(slot):
            return entry
    if is_set("TORCH_OPS_NO_JIT"):
        raise BuildError(
            f"{recipe.subject} is neither prebuilt nor in the cache, and TORCH_OPS_NO_JIT forbids "
            "building it. Unset TORCH_OPS_NO_JIT, or build it ahead of time."
        )
    size_limit()  # a bad setting is reported before the build, not after
    try:
        lock = store.prepare(slot)
    except OSError as error:
        store = _fallback(error)
        lock = store.prepare(slot)
    with build_lock(lock, recipe.subject) as heartbeat:
        try:
            return store.find(slot) or _build(recipe, slot, store, heartbeat, expected)
        except BaseException:
            store.remove_if_empty(slot)
            raise


def obtain(recipe: Recipe) -> Path:
    """The folder that holds the recipe's results, verified a moment ago."""
    expected = set(recipe.sources)
    for _ in range(_ATTEMPTS):
        try:
            if entry := _find_or_build(recipe, expected):
                return entry
        except OSError as error:
            raise BuildError(
                f"could not build {recipe.subject} in {cache_root()}: {error}. "
                "Make room there, or set TORCH_OPS_CACHE_DIR to a folder that can be written."
            ) from None
    raise BuildError(
        f"could not build {recipe.subject}: its files changed during each of {_ATTEMPTS} attempts. "
        "Try again once nothing is writing to them."
    )
