ifndef PYTHON
PYTHON := $(or $(shell .ci/python),python3)
endif
# One environment for each version, since an environment cannot change its Python.
ifndef VENV
VENV := .venv-$(shell $(PYTHON) -c 'import sysconfig; print(sysconfig.get_python_version())')
endif
BIN = $(VENV)/bin

.PHONY: demo test test-slow test-reference test-readme test-arviz test-lowest lint docs benchmark

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable ".[test,lint,docs]"
	touch $@

demo: $(VENV)/installed
	$(BIN)/latentzoo demo --overwrite

test: $(VENV)/installed
	$(BIN)/pytest -n 2 --dist worksteal

test-slow: $(VENV)/installed
	$(BIN)/pytest -n 2 --dist worksteal -m slow

test-reference: $(VENV)/installed
	$(BIN)/pytest -n 2 --dist worksteal -m reference

test-readme: $(VENV)/installed
	$(BIN)/pytest -n 2 -m "" -k readme tests/test_manual.py

test-arviz: $(VENV)/installed
	$(BIN)/pytest -n 2 --dist worksteal -m "arviz and not slow"

# pip cannot choose the lowest versions, so uv builds this environment.
test-lowest: $(VENV)/installed
	$(BIN)/pip install --quiet uv
	$(BIN)/uv venv --quiet --clear --python "$$(.ci/python 3.11)" .venv-lowest
	$(BIN)/uv pip install --quiet --python .venv-lowest --resolution lowest-direct --editable ".[test]"
	.venv-lowest/bin/pytest -n 2 --dist worksteal

docs: $(VENV)/installed
	$(BIN)/mkdocs build --strict

benchmark: $(VENV)/installed
	$(BIN)/pip install --quiet --editable ".[benchmark]"
	$(BIN)/python benchmarks/speed.py $(PROBLEMS)

# mypy cannot follow the editable install's folder mapping, so it reads a built copy.
lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/lib build/typed
	$(BIN)/pip install --quiet --no-deps --target build/typed .
	cd build/typed && $(abspath $(BIN))/mypy --config-file ../../pyproject.toml --cache-dir ../../.mypy_cache -p latentzoo
	rm -rf build/lib build/typed
