"""setuptools' build backend, made to build against the PyTorch that the package will run with.

The runtime fits one build of PyTorch. An isolated build would download the newest, gigabytes of it,
and leave a runtime that the first import has to build again.
"""

import re
import sys
import sysconfig
from importlib import metadata

from setuptools.build_meta import *  # noqa: F403  (the hooks that stay as they are)

_OLDEST, _TOO_NEW = (2, 11), (2, 15)
# pip isolates a build by hiding this folder from the interpreter that it installs for.
_SITE = sysconfig.get_path("platlib")


def _has_supported_torch() -> bool:
    found = metadata.distributions(name="torch", path=[_SITE])
    releases = (tuple(map(int, re.findall(r"\d+", torch.version)[:2])) for torch in found)
    return any(_OLDEST <= release < _TOO_NEW for release in releases)


def _requirements(config_settings: object = None) -> list[str]:
    if _has_supported_torch():
        return []
    return ["torch>={}.{},<{}.{}".format(*_OLDEST, *_TOO_NEW)]


get_requires_for_build_wheel = _requirements
get_requires_for_build_sdist = _requirements
get_requires_for_build_editable = _requirements

if _has_supported_torch():
    sys.path.append(_SITE)
