"""Lets one process build while the others wait, but never for ever.

The lock only saves work. Entries are published by an atomic rename, so a process that cannot have
it builds anyway. `filelock` would not replace this: it cannot tell a stopped holder from a slow
one, and PyTorch allows any of its versions, which differ in what a fork does to a lock.
"""

import contextlib
import fcntl
import os
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

Heartbeat = Callable[[], None]

# A holder touches the lock file as it works. One that has not for this long is taken as stopped.
SILENCE_SECONDS = 10.0
_LONGEST_WAIT_SECONDS = 1800.0
_HEARTBEAT_SECONDS = 0.5
_PATIENCE_SECONDS = 5.0

_open_locks: set[int] = set()


def _close_inherited_locks() -> None:
    """A forked child would otherwise keep its parent's locks alive after the parent has died."""
    while _open_locks:
        os.close(_open_locks.pop())


os.register_at_fork(after_in_child=_close_inherited_locks)


def _acquire(descriptor: int, subject: str) -> bool:
    start = last_sign = time.monotonic()
    last_touch, announced = 0, False
    while True:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        except BlockingIOError:
            now = time.monotonic()
        if (touch := os.fstat(descriptor).st_mtime_ns) != last_touch:
            last_touch, last_sign = touch, now
        if now - last_sign > SILENCE_SECONDS or now - start > _LONGEST_WAIT_SECONDS:
            return False
        if not announced and now - start > _PATIENCE_SECONDS:
            print(f"torch-ops: waiting for another build of {subject}.", file=sys.stderr)
            announced = True
        time.sleep(0.1 if announced else 0.01)


@contextlib.contextmanager
def build_lock(path: Path, subject: str) -> Iterator[Heartbeat]:
    """Holds the lock if it can be had, and yields the heartbeat to call while working."""
    descriptor, held, last_beat = -1, False, 0.0

    def heartbeat() -> None:
        nonlocal last_beat
        if held and time.monotonic() - last_beat > _HEARTBEAT_SECONDS:
            last_beat = time.monotonic()
            with contextlib.suppress(OSError):
                os.utime(descriptor)

    try:
        with contextlib.suppress(OSError):  # no flock on this file system, or another user's file
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
            _open_locks.add(descriptor)
            held = _acquire(descriptor, subject)
        yield heartbeat
    finally:
        if descriptor in _open_locks:
            _open_locks.remove(descriptor)
            if held:  # closing is not enough while a child forked by C code has a copy
                with contextlib.suppress(OSError):
                    fcntl.flock(descriptor, fcntl.LOCK_UN)
            os.close(descriptor)
