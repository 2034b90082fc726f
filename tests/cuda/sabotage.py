"""As a script, runs a case after replacing one text by another in its source."""

import sys

from tests.cuda.constructs import ALL_CASES
from torch_ops._kernels.builder import current_builder

if __name__ == "__main__":
    case, old, new = sys.argv[1:]
    current_builder().edit = lambda text: text.replace(old, new)
    ALL_CASES[case].results()
