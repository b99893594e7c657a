VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: env demo test lint clean

env: $(VENV)/.ready

$(VENV)/.ready: pyproject.toml scripts/setup_env.sh
	bash scripts/setup_env.sh $(VENV)
	touch $@

demo: env
	$(BIN)/python scripts/evaluate.py --attack lgp

test: env
	$(BIN)/python -m pytest

# mypy and import-linter do not follow the mapping of callbacks/ into the package, so they read an installed copy.
lint: env
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build
	$(BIN)/python -m pip install --quiet --root-user-action ignore --no-deps --target build/installed .
	cd build/installed && $(abspath $(BIN))/mypy --config-file ../../pyproject.toml --cache-dir ../../.mypy_cache -p lgp_robust
	cd build/installed && $(abspath $(BIN))/lint-imports --no-logo --config ../../pyproject.toml --no-cache

clean:
	rm -rf $(VENV) build
