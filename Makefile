# Each target sets up what it needs in .venv. docs/platforms.rst describes the targets and their variables.

PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
export PATH := $(BIN):$(PATH)
SUITES := $(shell grep -l '^if __name__ == "__main__"' benchmarks/*.py | grep -v chart.py)

# The instruction sets to build: the caller's choice, or else the target's.
ISA = $(or $(PYLAYERS_BUILD_ISA),$(PYLAYERS_ISA),$(USUAL_ISA))
USUAL_ISA = all
demo test docs sanitize test-oldest: USUAL_ISA = native

# Beyond four workers, each one's collecting of the tests costs more than it saves.
PYTEST := -m pytest -q -n auto --maxprocesses 4 --dist worksteal

.PHONY: demo test bench docs lint sanitize test-oldest test-arm wheel test-wheel build clean

demo: build .venv/has-sklearn
	$(BIN)/python examples/digits.py

test: build .venv/has-test $(EXTRAS:%=.venv/has-%)
	$(BIN)/python $(PYTEST) $(ARGS)

bench: build .venv/has-bench
	rm -rf build/benchmarks
	for suite in $(SUITES); do $(BIN)/python $$suite $(ARGS) || exit; done
	$(BIN)/python benchmarks/chart.py

docs: build .venv/has-docs
	$(BIN)/python -m sphinx -q -W --keep-going -b doctest docs docs/_build/doctest
	$(BIN)/python -m sphinx -q -W --keep-going -b html docs docs/_build/html
	@echo "Open docs/_build/html/index.html"

lint: .venv/has-lint
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/cython-lint $$(find pyx -name '*.pyx' -o -name '*.px[di]')
	$(BIN)/mypy

# A second build, in build/$(1)/lib, made with the Python $(2). The tests then keep the checkout off their path.
build_apart = PYLAYERS_BUILD_ISA=$(ISA) PYLAYERS_BUILD_STAGE=build/$(1)/cython \
	$(2) setup.py -q build --build-base build/$(1) --build-lib build/$(1)/lib

# With bounds checks, AddressSanitizer and UBSan. It needs GCC.
sanitize: export PYLAYERS_SANITIZE = 1
sanitize: .venv/has-test
	$(call build_apart,sanitize,$(BIN)/python)
	PYTHONPATH=$(CURDIR)/build/sanitize/lib PYTHONSAFEPATH=1 \
		LD_PRELOAD="$$($(CC) -print-file-name=libasan.so) $$($(CC) -print-file-name=libstdc++.so)" \
		ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1:malloc_context_size=0 \
		$(BIN)/python $(PYTEST) -o pythonpath=tests --capture=sys $(ARGS)

# Built and tested with each lower bound of pyproject.toml as an exact version. NumPy has one bound for each step.
# The warning is one that pytest gives about the oldest scikit-learn's checks. tests/onnx writes its files with the
# newest onnx; the reader that it tests does not use that package.
OLDEST := $(CURDIR)/build/oldest/venv/bin/python
install_oldest = $(OLDEST) -c '$(REQUIREMENTS)' $(1) | sed 's/>=/==/' | $(OLDEST) $(PIP_INSTALL) -r /dev/stdin

test-oldest:
	$(PYTHON) -m venv build/oldest/venv
	$(call install_oldest,build)
	$(call build_apart,oldest,$(OLDEST))
	$(call install_oldest,core test bigdl images onnx sklearn mpi spark)
	PYTHONPATH=$(CURDIR)/build/oldest/lib PYTHONSAFEPATH=1 $(OLDEST) $(PYTEST) -o pythonpath=tests -rfEs \
		--ignore tests/onnx -W "ignore:Passing a non-Collection iterable to parametrize" $(ARGS)

# The tests that reach every kernel.
KERNEL_TESTS := tests/test_every_layer.py tests/test_every_criterion.py tests/test_thread_counts.py tests/runtime/test_kernels.py

# Cross-compiled for aarch64, and run under qemu with Debian's Python for Arm. $(PYTHON) must be of the same version.
ARM := $(CURDIR)/build/arm
ARM_PYTHON := qemu-aarch64 -L $(ARM)/root $(ARM)/root/usr/bin/python3

test-arm: ISA = baseline
test-arm: .venv/has-build $(ARM)/root
	CC=aarch64-linux-gnu-gcc LDSHARED="aarch64-linux-gnu-gcc -shared" SETUPTOOLS_EXT_SUFFIX=.so \
		$(call build_apart,arm,$(BIN)/python)
	PYTHONPATH=$(ARM)/lib:$(ARM)/packages PYTHONSAFEPATH=1 $(ARM_PYTHON) -m pytest -q -o pythonpath=tests \
		$(or $(ARGS),$(KERNEL_TESTS))

$(ARM)/root: | .venv/has-build
	$(BIN)/python $(PIP_INSTALL) --target $(ARM)/packages --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 \
		--only-binary :all: numpy pytest safetensors tqdm
	mmdebstrap --quiet --variant=extract --architectures=arm64 --include=python3,libgomp1,libstdc++6 '' $@ \
		$(wildcard /etc/apt/sources.list /etc/apt/sources.list.d/debian.sources)

# auditwheel copies OpenMP into the wheel, and names it after the oldest glibc that it runs on.
wheel: .venv/has-wheel
	rm -rf build/wheel dist
	PYLAYERS_BUILD_ISA=$(ISA) $(BIN)/python -m pip wheel -q --disable-pip-version-check --no-build-isolation --no-deps \
		--wheel-dir build/wheel .
	$(BIN)/auditwheel repair --wheel-dir dist build/wheel/*.whl

# In a fresh environment whose PATH has no compiler, the wheel trains a network and runs an ONNX model. Then, with the
# OpenMP that it bundles, it runs beside PyTorch and scikit-learn, which have their own.
FRESH := $(CURDIR)/build/wheel/venv

test-wheel: wheel .venv/has-test .venv/has-compare
	$(PYTHON) -m venv $(FRESH)
	PATH=$(FRESH)/bin python $(PIP_INSTALL) --only-binary :all: --no-compile "$$(echo dist/*.whl)[examples]"
	PATH=$(FRESH)/bin python examples/digits.py
	PATH=$(FRESH)/bin python examples/semantic_search.py
	$(BIN)/python $(PIP_INSTALL) --no-deps --no-compile --target build/wheel/alone dist/*.whl
	ls build/wheel/alone/pylayers/py.typed build/wheel/alone/pylayers/_kernels/float32/matrix.pyi
	test "$$(du -sb build/wheel/alone | cut -f1)" -le 20000000  # without Python's bytecode
	PYTHONPATH=$(CURDIR)/build/wheel/alone PYTHONSAFEPATH=1 $(BIN)/python -m pytest -q -o pythonpath=tests \
		tests/runtime/test_runtime.py tests/runtime/test_hazards.py

build: .venv/has-build
	PYLAYERS_BUILD_ISA=$(ISA) $(BIN)/python setup.py -q build_ext --inplace

clean:
	rm -rf build dist docs/_build pylayers/_kernels/*.so pylayers/_kernels/baseline pylayers/_kernels/x86_64_*

.venv/pyvenv.cfg:
	$(PYTHON) -m venv .venv
	echo "$(CURDIR)" > "$$($(BIN)/python -c 'import site; print(site.getsitepackages()[0])')/pylayers.pth"

# Prints the requirements of the given groups: build, core, or an extra. `pip install -e` would compile everything again.
REQUIREMENTS := import sys, tomllib; toml = tomllib.load(open("pyproject.toml", "rb")); project = toml["project"]; \
	groups = dict(project["optional-dependencies"], build=toml["build-system"]["requires"], core=project["dependencies"]); \
	print(*(line for name in sys.argv[1:] for line in groups[name]), sep="\n")
PIP_INSTALL := -m pip install -q --disable-pip-version-check

.venv/has-%: pyproject.toml .venv/pyvenv.cfg
	@echo "Installing what '$*' needs in .venv"
	@$(BIN)/python -c '$(REQUIREMENTS)' build core $* > $@.txt
	@$(BIN)/python $(PIP_INSTALL) -r $@.txt
	@touch $@
