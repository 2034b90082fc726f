"""The cache on disk.

    <root>/torch-ops-1/<name>-<key>/lock
    <root>/torch-ops-1/<name>-<key>/<entry>/    a finished build, with its record.json
    <root>/torch-ops-1/building/<owner>/        a build under way

The key hashes what is known before a build. The record adds the hash of each file built, and any
facts that the builder learnt, such as which headers it read. An entry is named by the hash of its
record, so damage to any part shows, and two different libraries never have one path.
"""

import contextlib
import functools
import hashlib
import json
import os
import re
import shutil
import socket
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .errors import BuildError

Record = dict[str, Any]

_RECORD = "record.json"
_ENTRY = re.compile(r"[0-9a-f]{32}")
_SLOT = re.compile(r"\w+-[0-9a-f]{32}")
_OWNER = re.compile(r"([0-9a-f]{8})-(\d+)-[0-9a-f]{12}")
_ENTRIES_PER_KEY = 16
_ABANDONED_SECONDS = 6 * 3600


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def cache_root() -> Path:
    if setting := os.environ.get("TORCH_OPS_CACHE_DIR"):
        return Path(os.path.abspath(os.path.expanduser(setting)))
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    # With no home folder `~` stays as it is, and the path below cannot be created.
    return Path(home if os.path.isabs(home) else os.devnull) / "torch_ops"


def size_limit() -> int:
    setting = os.environ.get("TORCH_OPS_CACHE_SIZE") or "2G"
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([KMGT]?)B?", setting.strip().upper())
    if match is None:
        raise BuildError(f"TORCH_OPS_CACHE_SIZE must look like 500M or 2G, but is {setting!r}")
    return int(float(match[1]) * 1000 ** " KMGT".index(match[2] or " "))


def format_size(size: int) -> str:
    unit, name = next(u for u in ((1e9, "GB"), (1e6, "MB"), (0, "kB")) if size >= u[0])
    return f"{size / (unit or 1e3):.1f} {name}"


@functools.cache
def _process_space() -> str:
    """Names this host, boot and PID namespace. A process id means nothing outside those."""
    facts = [socket.gethostname()]
    with contextlib.suppress(OSError):
        facts += [os.readlink("/proc/self/ns/pid")]
        facts += [Path("/proc/sys/kernel/random/boot_id").read_text()]
    return digest(repr(facts).encode())[:8]


def _children(folder: Path, pattern: re.Pattern[str]) -> list[Path]:
    try:
        return [folder / name for name in os.listdir(folder) if pattern.fullmatch(name)]
    except OSError:
        return []


def _last_used(path: Path) -> float:
    try:
        return path.stat().st_mtime
    except OSError:
        return 0.0


def _size(entry: Path) -> int:
    try:
        return sum(file.stat().st_size for file in entry.iterdir())
    except OSError:
        return 0


def _is_running(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError as error:
        return not isinstance(error, ProcessLookupError)
    return True


def read_record(entry: Path) -> Record | None:
    """The entry's record, or None if it is missing or damaged."""
    try:
        data = (entry / _RECORD).read_bytes()
    except OSError:
        return None
    return json.loads(data) if digest(data) == entry.name else None


def _is_intact(entry: Path, record: Record) -> bool:
    try:
        return all(digest((entry / n).read_bytes()) == was for n, was in record["outputs"].items())
    except OSError:
        return False


@dataclass(frozen=True)
class Entry:
    path: Path
    size: int
    last_used: float

    @property
    def subject(self) -> str:
        record = read_record(self.path)
        return str(record["subject"]) if record else f"{self.path.parent.name} (damaged)"


class Store:
    def __init__(self, root: Path) -> None:
        self.folder = root / "torch-ops-1"
        self._building = self.folder / "building"
        # The total size at the last count, then that of each entry published since. Adding up its
        # lines is quicker than measuring every entry after each build.
        self._ledger = self.folder / "sizes"

    def _newest_first(self, slot: str) -> list[Path]:
        return sorted(_children(self.folder / slot, _ENTRY), key=_last_used, reverse=True)

    def find(self, slot: str, is_current: Callable[[Record], bool]) -> Path | None:
        """The most recently used entry that is undamaged, and whose record is current."""
        for entry in self._newest_first(slot):
            record = read_record(entry)
            if (
                record is not None
                and record["slot"] == slot
                and is_current(record)
                and _is_intact(entry, record)
            ):
                with contextlib.suppress(OSError):
                    os.utime(entry)
                return entry
        return None

    def prepare(self, slot: str) -> Path:
        """Returns the path of the slot's lock. Raises `OSError` if nothing can be written here."""
        self._building.mkdir(parents=True, exist_ok=True)
        with self.private_folder():
            (self.folder / slot).mkdir(exist_ok=True)
        return self.folder / slot / "lock"

    @contextlib.contextmanager
    def private_folder(self) -> Iterator[Path]:
        folder = self._building / f"{_process_space()}-{os.getpid()}-{os.urandom(6).hex()}"
        try:
            folder.mkdir(parents=True)
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def publish(
        self, slot: str, built: Path, outputs: Iterable[str], subject: str, facts: Record
    ) -> Path:
        """Makes the `outputs` in the private folder `built` an entry, by one atomic rename."""
        staged = built / "staged"
        staged.mkdir()
        for name in outputs:
            (built / name).rename(staged / name)
        record = {
            "slot": slot,
            "subject": subject,
            "outputs": {file.name: digest(file.read_bytes()) for file in sorted(staged.iterdir())},
            **facts,
        }
        data = json.dumps(record).encode()
        (staged / _RECORD).write_bytes(data)
        entry = self.folder / slot / digest(data)
        for attempts_left in reversed(range(4)):
            try:
                entry.parent.mkdir(exist_ok=True)  # `cache clear` may have come by
                staged.rename(entry)
                break
            except OSError:
                if read_record(entry) and _is_intact(entry, record):
                    break  # another process has published the same
                if not attempts_left:
                    raise
                self._discard(entry)
        with contextlib.suppress(OSError):
            self._keep_within_limit(entry)
        return entry

    def _discard(self, path: Path) -> None:
        """Renames first, so that no process sees half an entry, nor loses a new one of its name."""
        with contextlib.suppress(OSError), self.private_folder() as trash:
            path.rename(trash / "discarded")
            return
        shutil.rmtree(path, ignore_errors=True)  # a full disk has no room for the folder

    def _keep_within_limit(self, newest: Path) -> None:
        for surplus in self._newest_first(newest.parent.name)[_ENTRIES_PER_KEY:]:
            if surplus != newest:
                self._discard(surplus)
        limit, counted = size_limit(), self._ledger.exists()
        with open(self._ledger, "ab") as ledger:
            ledger.write(b"%d\n" % _size(newest))
        if counted and sum(map(int, re.findall(rb"\d+", self._ledger.read_bytes()))) <= limit:
            return
        entries = self.entries()
        total = sum(entry.size for entry in entries)
        target = 0.9 * limit if total > limit else limit
        for entry in reversed(entries):
            if total > target and entry.path != newest:
                alone = len(_children(entry.path.parent, _ENTRY)) == 1
                self._discard(entry.path.parent if alone else entry.path)
                total -= entry.size
        self._ledger.write_text(f"{total}\n")

    def remove_if_empty(self, slot: str) -> None:
        """Failed builds would otherwise leave a folder each."""
        if not _children(self.folder / slot, _ENTRY):
            with contextlib.suppress(OSError):
                (self.folder / slot / "lock").unlink(missing_ok=True)
                (self.folder / slot).rmdir()

    def remove_abandoned(self) -> None:
        """Removes the private folders of builders that were killed."""
        for folder in _children(self._building, _OWNER):
            space, pid, _ = folder.name.split("-")
            died = space == _process_space() and not _is_running(int(pid))
            if died or time.time() - _last_used(folder) > _ABANDONED_SECONDS:
                shutil.rmtree(folder, ignore_errors=True)

    def entries(self) -> list[Entry]:
        """Every entry, the most recently used first."""
        paths = [path for slot in _children(self.folder, _SLOT) for path in _children(slot, _ENTRY)]
        found = [Entry(path, _size(path), _last_used(path)) for path in paths]
        return sorted(found, key=lambda entry: entry.last_used, reverse=True)

    def clear(self) -> None:
        """Removes our entries and nothing else. Builds under way go on."""
        for slot in _children(self.folder, _SLOT):
            self._discard(slot)
        self.remove_abandoned()
        with contextlib.suppress(OSError):
            self._ledger.unlink()
