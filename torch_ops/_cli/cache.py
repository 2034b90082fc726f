"""`python -m torch_ops cache list | clear`."""

import contextlib
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from unittest import mock

from .._build.store import Store, cache_root, format_size, size_limit


@contextlib.contextmanager
def empty_cache() -> Iterator[None]:
    """For a trial build, which must not be found ready."""
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.dict(os.environ, TORCH_OPS_CACHE_DIR=folder),
    ):
        yield


def list_cache() -> None:
    entries = Store(cache_root()).entries()
    for entry in entries:
        used = time.strftime("%Y-%m-%d %H:%M", time.localtime(entry.last_used))
        print(f"{used}  {format_size(entry.size):>9}  {entry.path.name[:8]}  {entry.subject}")
    total = format_size(sum(entry.size for entry in entries))
    print(f"{len(entries)} entries, {total} of {format_size(size_limit())}, in {cache_root()}")


def clear_cache() -> None:
    store = Store(cache_root())
    before = {entry.path: entry.size for entry in store.entries()}
    store.clear()
    removed = [size for path, size in before.items() if not path.exists()]
    print(f"Removed {len(removed)} entries, {format_size(sum(removed))}, from {cache_root()}")
    if len(removed) < len(before):
        sys.exit(
            f"{len(before) - len(removed)} entries remain: the folder is read-only, or in use."
        )
