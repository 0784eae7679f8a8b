PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: bench demo test lint install requirements test-programs

# Everything on one machine, with a generated shop. Flags: make demo ARGS="--port 9000"
demo: $(INSTALLED)
	@$(BIN)/upwell demo $(ARGS)

# Every check. Flags for pytest: make test ARGS="-k kafka"
test: test-programs lint
	$(BIN)/pytest $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: $(INSTALLED)

# Takes about an hour and a half, and needs wrk. One part: make bench ARGS=serving
bench: test-programs $(INSTALLED)
	$(BIN)/python -m benchmarks $(ARGS)

# Pins what pyproject.toml asks for. To move the pins on: make requirements ARGS=--upgrade
requirements: $(BIN)/pip
	$(BIN)/pip install --quiet uv
	$(BIN)/uv pip compile pyproject.toml --quiet --extra dev --extra embedded --extra bridge --extra text --universal \
		--python-version 3.11 --custom-compile-command "make requirements" \
		--output-file requirements-dev.txt $(ARGS)

test-programs:
	@command -v redis-server >/dev/null || command -v valkey-server >/dev/null || { \
		echo "The tests need Redis 7 or later: apt install redis-server, or brew install redis."; \
		exit 1; }
	@if ! command -v java >/dev/null; then \
		echo "Java 17 or later is missing, so the Kafka tests will be skipped."; \
	elif ! command -v mvn >/dev/null; then \
		echo "The tests fetch Kafka with Maven: apt install maven, or brew install maven."; \
		exit 1; \
	fi

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || { \
		echo "Upwell needs Python 3.11 or later. Name one with: make PYTHON=python3.11"; exit 1; }
	$(PYTHON) -m venv .venv

$(INSTALLED): pyproject.toml requirements-dev.txt | $(BIN)/pip
	@echo "Installing Upwell and its dependencies into .venv"
	$(BIN)/pip install --quiet --disable-pip-version-check \
		--constraint requirements-dev.txt --editable ".[dev,embedded,bridge,text]"
	@touch $@
