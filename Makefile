PYTHON ?= python3.11
PORT ?= 8000
BIN := .venv/bin
PYTEST := $(BIN)/pytest -n 2 --dist loadfile

.PHONY: demo test lint screenshots

demo: .venv/product
	@$(BIN)/dosefarm demo --port $(PORT)

test: .venv/tools
	$(BIN)/dosefarm warm_up
	$(PYTEST) $(ARGS)

lint: .venv/tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

screenshots: .venv/tools
	SCREENSHOTS=build/screenshots $(BIN)/pytest tests/browser
	for image in docs/images/*.png; do cp build/screenshots/$${image##*/} $$image; done

.venv/product: requirements.txt pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	$(BIN)/dosefarm warm_up
	@touch $@

.venv/tools: .venv/product requirements-dev.txt
	$(BIN)/pip install --quiet --requirement requirements.txt --requirement requirements-dev.txt
	@touch $@
