"""Finds files in the cache by a key, or makes them once among all the processes that want them.

It knows nothing of compilers or of the files that they read: `recipe.py` adds that.
"""

import atexit
import json
import os
import re
import shutil
import tempfile
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from .errors import BuildError
from .lock import Heartbeat, build_lock
from .paths import VERSION
from .store import Record, Store, cache_root, digest, size_limit


@dataclass(frozen=True)
class Made:
    files: Sequence[str]  # those to keep, by their names in the folder
    facts: Record  # kept with them, for `is_current`


Make = Callable[[Path, Heartbeat], Made | None]


def is_set(variable: str) -> bool:
    return os.environ.get(variable, "").lower() not in ("", "0", "false", "no", "off")


def slot_for(name: str, key: object) -> str:
    """The folder's name for `key`, which is JSON. `name` only helps a person to find it."""
    label = re.sub(r"\W", "_", name, flags=re.ASCII)[:64] or "_"
    return f"{label}-{digest(json.dumps([VERSION, key], sort_keys=True).encode())}"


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


def _make_entry(
    store: Store, slot: str, subject: str, make: Make, heartbeat: Heartbeat
) -> Path | None:
    store.remove_abandoned()
    with store.private_folder() as folder:
        made = make(folder, heartbeat)
        return store.publish(slot, folder, made.files, subject, made.facts) if made else None


def _make_under_lock(
    slot: str, subject: str, make: Make, is_current: Callable[[Record], bool]
) -> Path | None:
    store = Store(cache_root())
    try:
        lock = store.prepare(slot)
    except OSError as error:
        store = _fallback(error)
        lock = store.prepare(slot)
    with build_lock(lock, subject) as heartbeat:
        try:
            found = store.find(slot, is_current)
            return found or _make_entry(store, slot, subject, make, heartbeat)
        except BaseException:
            store.remove_if_empty(slot)
            raise


def find_or_make(
    slot: str, subject: str, make: Make, is_current: Callable[[Record], bool]
) -> Path | None:
    """The folder of an entry whose facts are current, or None if `make` was run and gave None.

    `make` writes into an empty folder, and calls the heartbeat at least every few seconds.
    """
    for store in (Store(cache_root()), *_fallbacks):
        if entry := store.find(slot, is_current):
            return entry
    if is_set("TORCH_OPS_NO_JIT"):
        raise BuildError(
            f"{subject} is neither prebuilt nor in the cache, and TORCH_OPS_NO_JIT forbids "
            "building it. Unset TORCH_OPS_NO_JIT, or build it ahead of time."
        )
    size_limit()  # a bad setting is reported before the build, not after
    try:
        return _make_under_lock(slot, subject, make, is_current)
    except OSError as error:
        raise BuildError(
            f"could not build {subject} in {cache_root()}: {error}. "
            "Make room there, or set TORCH_OPS_CACHE_DIR to a folder that can be written."
        ) from None
