"""The error of a failed build."""


class BuildError(RuntimeError):
    """Native code could not be built or loaded. The message holds the cause and the remedy."""

    __module__ = "torch_ops"
