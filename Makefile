# Each target sets up what it needs in .venv. To build one instruction set only: make test PYLAYERS_BUILD_ISA=x86-64-v3

PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
export PATH := $(BIN):$(PATH)
SUITES := $(shell grep -l '^if __name__ == "__main__"' benchmarks/*.py | grep -v chart.py)

.PHONY: demo test bench docs lint sanitize build clean

demo: build .venv/has-examples
	$(BIN)/python examples/digits.py

test: build .venv/has-test
	$(BIN)/python -m pytest -q $(ARGS)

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

# The tests on a second build, with bounds checks, AddressSanitizer and UBSan. It needs GCC.
sanitize: .venv/has-test
	PYLAYERS_SANITIZE=1 $(BIN)/python setup.py -q build --build-base build/sanitize --build-lib build/sanitize/lib
	cd build/sanitize/lib && PYLAYERS_SANITIZE=1 PYTHONPATH=$$PWD \
		LD_PRELOAD="$$($(CC) -print-file-name=libasan.so) $$($(CC) -print-file-name=libstdc++.so)" \
		ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1:malloc_context_size=0 \
		$(BIN)/python -m pytest -q --capture=sys -o pythonpath=$(CURDIR)/tests $(CURDIR)/tests $(ARGS)

build: .venv/has-build
	@echo "Building the kernels; the first time takes a few minutes."
	$(BIN)/python setup.py -q build_ext --inplace

clean:
	rm -rf build dist docs/_build pylayers/_kernels/*.so pylayers/_kernels/baseline pylayers/_kernels/x86_64_*

.venv/pyvenv.cfg:
	$(PYTHON) -m venv .venv
	echo "$(CURDIR)" > "$$($(BIN)/python -c 'import site; print(site.getsitepackages()[0])')/pylayers.pth"

# What the build, the package and one of its extras require. `pip install -e` would compile everything again each time.
REQUIREMENTS := import sys, tomllib; toml = tomllib.load(open("pyproject.toml", "rb")); project = toml["project"]; \
	extra = project["optional-dependencies"].get(sys.argv[1], []); \
	print(*toml["build-system"]["requires"], *project["dependencies"], *extra, sep="\n")

.venv/has-%: pyproject.toml .venv/pyvenv.cfg
	$(BIN)/python -c '$(REQUIREMENTS)' $* > $@.txt
	$(BIN)/python -m pip install -q --disable-pip-version-check -r $@.txt
	@touch $@
