PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test test-slow test-arviz lint benchmark

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable ".[test,lint]"
	touch $@

demo: $(VENV)/installed
	$(BIN)/latentzoo demo --overwrite

test: $(VENV)/installed
	$(BIN)/pytest -n 2 --dist worksteal

test-slow: $(VENV)/installed
	$(BIN)/pytest -n 2 -m slow

test-arviz: $(VENV)/installed
	$(BIN)/pytest -n 2 --dist worksteal -m "arviz and not slow"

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
