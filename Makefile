# Every target creates the environment when it is missing. VENV=<folder> uses one of your own,
# into which nothing is installed.
VENV ?= .venv
TORCH ?= 2.13.0
BIN := $(abspath $(VENV))/bin
PYTHON := $(BIN)/python
export PYTHONPATH := $(CURDIR)$(if $(PYTHONPATH),:$(PYTHONPATH))

CXX_FILES = $(shell find $(wildcard csrc tests examples benchmarks) -name build -prune -o \
	\( -name '*.cpp' -o -name '*.cc' -o -name '*.h' -o -name '*.cu' -o -name '*.cuh' \) -print)
TIDY_FILES ?= $(shell find csrc -name '*.cpp')

.PHONY: build test lint tidy clean

$(PYTHON):
	python3 -m venv $(VENV)

build: | $(PYTHON)
	@cd torch_ops && $(PYTHON) -m _build.native $(TARGETS)

test: build
	$(PYTHON) -m pytest $(ARGS)

lint: tidy
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	@$(BIN)/clang-format --dry-run --Werror $(CXX_FILES)

tidy: build
	@echo $(TIDY_FILES) | xargs -n 1 -P $$(nproc) sh -c \
		'cd build/native && $(BIN)/clang-tidy --quiet -p . "$$0"'

clean:
	rm -rf build dist torch_ops/*.so torch_ops/_C.json
