"""Installs what the project needs, but not the project: `install_requirements.py TORCH [EXTRA]`."""

import subprocess
import sys
from pathlib import Path

if sys.version_info >= (3, 11):
    import tomllib
else:
    from pip._vendor import tomli as tomllib


def main(torch: str, *extras: str) -> None:
    project = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text())[
        "project"
    ]
    requirements = [f"torch=={torch}.*" if torch.count(".") == 1 else f"torch=={torch}"]
    requirements += project["dependencies"]
    for extra in extras:
        requirements += project["optional-dependencies"][extra]
    sys.exit(
        subprocess.call(
            [sys.executable, "-m", "pip", "install", "--quiet", "--no-compile", *requirements]
        )
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
