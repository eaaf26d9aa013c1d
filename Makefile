PYTHON ?= python3
WORKERS ?= 4
BIN := .venv/bin
READY := .venv/ready
DEMO := PATH="$(CURDIR)/$(BIN):$$PATH" SWEEPD_STATE_DIR="$(CURDIR)/.demo/state" SWEEPD_CONFIG=/dev/null

.PHONY: setup demo test test-fast lint schema pins
setup: $(READY)

# Compiled now, or with PYTHONDONTWRITEBYTECODE set every process would do it again.
$(READY): pyproject.toml requirements.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint requirements.txt uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python \
		--requirement requirements.txt --editable .
	$(BIN)/python -m compileall -q daemon plugins
	touch $@

demo: $(READY)
	rm -rf .demo && mkdir .demo
	@$(DEMO) contrib/examples/slow-commit/story.sh .demo; status=$$?; $(DEMO) sweepd stop >/dev/null; exit $$status

# Tests that share a daemon or a cluster stay together on one worker, and large groups start first.
# There are more workers than cores, since tests of real services spend much of their time waiting.
test: $(READY)
	$(BIN)/pytest --quiet --numprocesses $(WORKERS) --dist loadgroup $(ARGS)

FAST := tests/model tests/analysis tests/simulation tests/plugins/parsers tests/plugins/triggers \
	tests/test_docs.py tests/test_limits.py
test-fast: $(READY)
	$(BIN)/pytest --quiet --numprocesses 2 $(FAST)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

schema: $(READY)
	$(BIN)/sweepd schema > contrib/sweep.schema.json

pins: $(READY)
	$(BIN)/uv pip compile --quiet --no-header --no-annotate --universal --python-version 3.11 \
		--extra dev pyproject.toml --output-file requirements.txt
