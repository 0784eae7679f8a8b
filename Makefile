PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
DEMO_INSTALLED := .venv/demo-installed
INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check --constraint requirements-dev.txt

.PHONY: bench demo test lint install requirements

# Everything on one machine, with a generated shop. Flags: make demo ARGS="--port 9000"
demo: $(DEMO_INSTALLED)
	@$(BIN)/upwell demo $(ARGS)

# Every check. It lists the tests that it skipped for want of Java, a browser or another program.
# Flags for pytest: make test ARGS="-k kafka"
test: lint
	$(BIN)/pytest $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: $(INSTALLED)

# Takes about an hour and a half, and needs wrk. One part: make bench ARGS=serving
bench: $(INSTALLED)
	$(BIN)/python -m benchmarks $(ARGS)

# Pins what pyproject.toml asks for. To move the pins on: make requirements ARGS=--upgrade
requirements: $(BIN)/pip
	$(BIN)/pip install --quiet uv
	$(BIN)/uv pip compile pyproject.toml --quiet --extra dev --extra embedded --extra bridge --extra text --universal \
		--python-version 3.11 --custom-compile-command "make requirements" \
		--output-file requirements-dev.txt $(ARGS)

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || { \
		echo "Upwell needs Python 3.11 or later. Name one with: make PYTHON=python3.11"; exit 1; }
	$(PYTHON) -m venv .venv

$(DEMO_INSTALLED): pyproject.toml requirements-dev.txt | $(BIN)/pip
	@echo "Installing Upwell into .venv"
	$(INSTALL) --editable ".[embedded]"
	@touch $@

$(INSTALLED): pyproject.toml requirements-dev.txt | $(BIN)/pip
	@echo "Installing Upwell, its extras and the development tools into .venv"
	$(INSTALL) --editable ".[dev,embedded,bridge,text]"
	@touch $@ $(DEMO_INSTALLED)
