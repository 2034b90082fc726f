"""setuptools' build backend, made to build against the PyTorch that the package will run with.

The runtime fits one build of PyTorch. An isolated build would download the newest, gigabytes of it,
and leave a runtime that the first import has to build again.
"""

import re
import site
import sys
import sysconfig
from importlib import metadata

from setuptools.build_meta import *  # noqa: F403  (the hooks that stay as they are)

_OLDEST, _TOO_NEW = (2, 11), (2, 15)


def _site_folders() -> list[str]:
    """pip isolates a build by hiding these from the interpreter that it installs for."""
    sees_system = sys.prefix == sys.base_prefix or sys.base_prefix in site.PREFIXES
    own = [sysconfig.get_path("platlib")] if sys.prefix != sys.base_prefix else []
    return [*own, *[site.getusersitepackages()] * sees_system, *site.getsitepackages()]


def _folder_of_supported_torch() -> str | None:
    for torch in metadata.distributions(name="torch", path=_site_folders()):
        release = tuple(map(int, re.findall(r"\d+", torch.version)[:2]))
        return str(torch.locate_file("")) if _OLDEST <= release < _TOO_NEW else None
    return None


def _requirements(config_settings: object = None) -> list[str]:
    if _folder_of_supported_torch():
        return []
    return ["torch>={}.{},<{}.{}".format(*_OLDEST, *_TOO_NEW)]


get_requires_for_build_wheel = _requirements
get_requires_for_build_sdist = _requirements
get_requires_for_build_editable = _requirements

if _folder := _folder_of_supported_torch():
    sys.path.append(_folder)
