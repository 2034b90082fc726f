"""The command line: `python -m torch_ops --help`."""

import argparse
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from ._build import BuildError, native
from ._cli import cache
from ._cli.new import new


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(prog="python -m torch_ops")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("doctor", help="check the toolchain, and say how to mend what it lacks")
    cache_command = commands.add_parser("cache", help="list or clear the cache of builds")
    cache_command.add_argument("action", choices=["list", "clear"])
    commands.add_parser("runtime", help="print the library that a C++ program links")
    commands.add_parser("demo", help="learn a filter that restores a photograph", add_help=False)
    commands.add_parser("new", help="write a package to start from").add_argument("name", type=Path)
    editor = commands.add_parser("compile-commands", help="write compile_commands.json")
    editor.add_argument("library", help="a to.Library, as in mypkg.ops:lib")
    options, rest = parser.parse_known_args(arguments)
    # A command imports only what it needs: `cache` must work even without PyTorch.
    if options.command == "demo":
        from ._cli import demo

        return demo.main(rest)
    if rest:
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    if options.command == "doctor":
        from ._cli.doctor import doctor

        return doctor()
    if options.command == "compile-commands":
        from ._cli.editor import write_compile_commands

        write_compile_commands(options.library)
    elif options.command == "new":
        new(options.name)
    elif options.command == "runtime":
        print(native.runtime_folder() / native.LIBRARY)
    elif options.action == "list":
        cache.list_cache()
    else:
        cache.clear_cache()
    return 0


def run() -> None:
    """The command `torch-ops`. Unlike `python -m`, it imports nothing from the current folder."""
    try:
        sys.exit(main(sys.argv[1:]))
    except BuildError as error:
        sys.exit(f"error: {error}")
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


if __name__ == "__main__":
    run()
