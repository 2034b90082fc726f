"""Most tests of `to.fuse` are about the formula that it makes, and run that in the interpreter."""

import pytest

from tests.fuse.interpreting import interpreting


@pytest.fixture
def ops():
    """The operators that fused functions have called so far, each of which would be one build."""
    with interpreting() as called:
        yield called
