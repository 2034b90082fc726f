"""The command line: `python -m torch_ops doctor | cache list | cache clear | runtime | demo`."""

import argparse
import importlib
import os
import sys
import time
from collections.abc import Sequence

from ._build import BuildError, native
from ._build.store import Store, cache_root, format_size, size_limit
from ._cli.doctor import doctor
from ._core.loader import RUNTIME_FOLDER


def _list_cache() -> None:
    entries = Store(cache_root()).entries()
    for entry in entries:
        used = time.strftime("%Y-%m-%d %H:%M", time.localtime(entry.last_used))
        print(f"{used}  {format_size(entry.size):>9}  {entry.path.name[:8]}  {entry.subject}")
    total = format_size(sum(entry.size for entry in entries))
    print(f"{len(entries)} entries, {total} of {format_size(size_limit())}, in {cache_root()}")


def _clear_cache() -> None:
    store = Store(cache_root())
    before = {entry.path: entry.size for entry in store.entries()}
    store.clear()
    removed = [size for path, size in before.items() if not path.exists()]
    print(f"Removed {len(removed)} entries, {format_size(sum(removed))}, from {cache_root()}")
    if len(removed) < len(before):
        sys.exit(
            f"{len(before) - len(removed)} entries remain: the folder is read-only, or in use."
        )


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(prog="python -m torch_ops")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("doctor", help="check the toolchain, and say how to mend what it lacks")
    cache = commands.add_parser("cache", help="list or clear the cache of builds")
    cache.add_argument("action", choices=["list", "clear"])
    commands.add_parser("runtime", help="print the library that a C++ program links")
    commands.add_parser("demo", help="learn a filter that restores a photograph", add_help=False)
    options, rest = parser.parse_known_args(arguments)
    if options.command == "demo":
        return int(importlib.import_module("._cli.demo", __package__).main(rest) or 0)
    if rest:
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    if options.command == "doctor":
        return doctor()
    if options.command == "runtime":
        print(RUNTIME_FOLDER / native.LIBRARY)
    elif options.action == "list":
        _list_cache()
    else:
        _clear_cache()
    return 0


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except BuildError as error:
        sys.exit(f"error: {error}")
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
