# Every target sets up what it needs in .venv. Choose an interpreter with PYTHON=python3.12.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --no-compile
PYTEST := $(BIN)/python -m pytest --numprocesses 2 --dist loadfile
# Between them these use the vector operations, which a generic processor has to do without AVX.
VECTOR_TESTS := tests/test_kernels.py tests/test_svmlight.py tests/test_vw.py \
	tests/test_optimum.py::test_seven_classes_agree_with_liblinear

# Packages are installed without bytecode, so every process would otherwise compile them again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-all test-generic bench lint format clean

demo: .venv/demo-ready
	$(BIN)/python examples/digits.py build/demo
	$(BIN)/margrave train build/demo/digits.train -o build/demo/digits.model
	$(BIN)/margrave evaluate build/demo/digits.model build/demo/digits.test
	$(BIN)/margrave compare build/demo/digits.train build/demo/digits.test --report build/demo/report.html

test: .venv/dev-ready
	$(PYTEST) -m "not slow"
	NUMBA_CPU_NAME=generic $(PYTEST) -m "not slow" $(VECTOR_TESTS)

test-all: .venv/dev-ready
	$(PYTEST)

test-generic: .venv/dev-ready
	NUMBA_CPU_NAME=generic $(PYTEST) --ignore tests/test_warmup.py

bench: .venv/dev-ready
	$(BIN)/python -m benchmarks.everything $(BENCH)

lint: .venv/dev-ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/dev-ready
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

clean:
	rm -rf .venv build dist

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Margrave needs Python 3.11 or later; name one with PYTHON=")'
	$(PYTHON) -m venv .venv

.venv/demo-ready: pyproject.toml | $(BIN)/pip
	$(INSTALL) --editable '.[demo]'
	@touch $@

.venv/dev-ready: pyproject.toml | $(BIN)/pip
	$(INSTALL) --editable '.[dev]'
	@$(INSTALL) liblinear-official >/dev/null 2>&1 || \
		echo "liblinear-official did not install (it needs a C compiler); its tests will be skipped."
	@$(INSTALL) --only-binary :all: vowpalwabbit >/dev/null 2>&1 || \
		echo "vowpalwabbit did not install (it needs a wheel for this Python); its tests will be skipped."
	@touch $@
