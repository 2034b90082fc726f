"""As a script, runs a case after replacing one text by another in its source."""

import sys
from dataclasses import replace

from tests.cuda.constructs import ALL_CASES
from torch_ops._kernels.builder import Builder, building_with, current_builder


class Saboteur(Builder):
    def __init__(self, old, new):
        self.honest, self.old, self.new = current_builder(), old, new

    def request(self, spec):
        request = self.honest.request(spec)
        files = {name: text.replace(self.old, self.new) for name, text in request.generated.items()}
        return replace(request, generated=files)


if __name__ == "__main__":
    case, old, new = sys.argv[1:]
    with building_with(Saboteur(old, new)):
        ALL_CASES[case].results()
