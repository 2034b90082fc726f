# Every target creates .venv when it is missing and installs what it needs there.
# VENV=<folder> uses an environment of your own, into which nothing is installed.
VENV ?= .venv
DEFAULT_TORCH := 2.13.0
TORCH ?= $(DEFAULT_TORCH)
BIN := $(abspath $(VENV))/bin
PYTHON := $(BIN)/python
export PYTHONPATH := $(CURDIR)$(if $(PYTHONPATH),:$(PYTHONPATH))

CXX_FILES = $(shell find csrc tests examples benchmarks tools -name build -prune -o \
	\( -name '*.cpp' -o -name '*.cc' -o -name '*.h' -o -name '*.cu' -o -name '*.cuh' \) -print)
TIDY_FILES ?= $(filter %.cpp %.cc,$(CXX_FILES))
COMPAT := build/compat-$(TORCH)
INSTALLED := build/installed
PYTEST := $(PYTHON) -m pytest -n auto --dist worksteal

# `$(call extras,a b)`: the prerequisites that put those extras in our own environment.
extras = $(if $(filter .venv,$(VENV)),$(addprefix .venv/.has-,base $(1)))

# `$(call copy,folder)`: mirrors the checkout there, keeping the folder's own environment and build.
define copy
mkdir -p $(1)
find $(1) -mindepth 1 -maxdepth 1 ! -name .venv ! -name build -exec rm -rf {} +
tar -c --exclude=./build --exclude=./dist --exclude=./.git --exclude='./.venv*' . | tar -x -C $(1)
endef

.PHONY: build wheel demo test test-wheel stub docs lint tidy bench sanitize compat gpu-check environment clean

.venv/.has-base: pyproject.toml
	test -x $(PYTHON) || python3 -m venv .venv
	$(PYTHON) tools/install_requirements.py '$(TORCH)'
	@touch $@

.venv/.has-%: .venv/.has-base
	$(PYTHON) tools/install_requirements.py '$(TORCH)' $*
	@touch $@

environment: $(call extras,$(EXTRAS))

# In place and incremental. TARGETS=objects/csrc/ir/print.cpp.o compiles one file.
build: $(call extras)
	@$(PYTHON) -m torch_ops._build.native $(TARGETS)

# setuptools would also pack whatever an earlier build has left in build/lib.*.
wheel: $(call extras)
	rm -rf build/lib.* dist/torch_ops-*.whl
	$(PYTHON) -m pip wheel --quiet --no-build-isolation --no-deps --no-index --wheel-dir dist .

demo: $(call extras,demo) build
	$(PYTHON) -m torch_ops demo $(ARGS)

test: $(call extras,test tensorflow pystencils nvrtc) build
	$(PYTEST) $(ARGS)

# Tests the wheel that `make wheel` left, in a folder that has none of the package's sources.
test-wheel: $(call extras,test tensorflow pystencils nvrtc)
	rm -rf $(INSTALLED)
	$(PYTHON) -m pip install --quiet --no-deps --no-index --target $(INSTALLED) dist/torch_ops-*.whl
	cp -r README.md pyproject.toml benchmarks docs examples tests tools $(INSTALLED)
	cd $(INSTALLED) && PYTHONPATH= $(PYTEST) $(ARGS)

# The types of the bindings, for mypy and editors.
stub: $(call extras,lint) build
	$(PYTHON) tools/stub.py

# The manual as a site, in build/site. A broken link fails it.
docs: $(call extras,docs) build
	$(PYTHON) tools/reference.py
	$(BIN)/mkdocs build

lint: $(call extras,lint tensorflow) build
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(PYTHON) tools/stub.py --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo
	$(PYTHON) tools/layers.py
	@$(BIN)/clang-format --dry-run --Werror $(CXX_FILES)
	@$(MAKE) --no-print-directory tidy

tidy: $(call extras,lint tensorflow)
	@$(PYTHON) tools/tidy.py $(TIDY_FILES)

bench: $(call extras,test tensorflow) build
	$(PYTHON) benchmarks/run.py $(ARGS)
	$(PYTHON) benchmarks/handwritten_build.py
	$(PYTHON) benchmarks/hosts.py
	$(PYTHON) benchmarks/prebuilt.py

sanitize: $(call extras,test)
	$(call copy,build/sanitize)
	PYTHONPATH=$(CURDIR)/build/sanitize $(PYTHON) build/sanitize/tools/sanitize.py $(ARGS)

# `make compat TORCH=2.14` tests a copy of the checkout under that PyTorch, in its own environment.
# The tests of wheels there get one that was built here.
compat:
	$(MAKE) build TORCH=$(DEFAULT_TORCH)
	$(call copy,$(COMPAT))
	$(PYTHON) -m pip wheel --quiet --no-build-isolation --no-deps --no-index \
		--wheel-dir $(COMPAT)/dist $(COMPAT)/examples/package
	$(MAKE) -C $(COMPAT) test VENV=.venv TORCH=$(TORCH) EXAMPLE_WHEEL_FOLDER=dist

# Uses the PyTorch that is already installed, and no network.
gpu-check:
	python3 tools/gpu_check.py $(ARGS)

clean:
	rm -rf build dist torch_ops/*.so torch_ops/_C.json
