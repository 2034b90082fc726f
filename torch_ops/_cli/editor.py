"""`python -m torch_ops compile-commands`: tells an editor how a library's C++ is compiled."""

import json
import os
import pkgutil
import sys
from pathlib import Path

from .._build import BuildRequest
from .._build.library import compile_commands
from .._kernels.handwritten.scanning import c_sources
from .._library import Library


def write_compile_commands(reference: str) -> None:
    sys.path.append(os.getcwd())  # which the command `torch-ops` does not search
    try:
        library = pkgutil.resolve_name(reference)
    except (ImportError, AttributeError, ValueError) as error:
        sys.exit(f"error: cannot import {reference}: {error}")
    if not isinstance(library, Library):
        sys.exit(f"error: {reference} is no to.Library. Name one, as in mypkg.ops:lib")
    sources = [source for source in library._cxx.read() if source.path and not source.is_header]
    commands = []
    for source in sources:
        request = BuildRequest(
            name=library.name,
            sources=[str(source.path)],
            c_sources=c_sources(sources),
            aten=source.needs_aten,
            **library._cxx.build_options(),
        )
        commands += compile_commands(request)
    Path("compile_commands.json").write_text(json.dumps(commands, indent=2), encoding="utf-8")
    print(f"Wrote compile_commands.json, for {len(commands)} of the library's files.")
