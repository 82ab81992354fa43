PYTHON ?= python3
BIN := .venv/bin
UV := .uv/bin/uv
INSTALL := $(UV) pip install --quiet --compile-bytecode --python $(BIN)/python

.PHONY: install run up test test-fast lint bench compose pin

install: .venv/installed

# Any Python 3 installs uv. uv finds or downloads the interpreter that .python-version names.
$(UV):
	$(PYTHON) -m venv .uv
	.uv/bin/pip install --quiet uv

.venv/pyvenv.cfg: .python-version | $(UV)
	$(UV) venv --quiet --clear .venv

.venv/installed: .venv/pyvenv.cfg pyproject.toml requirements.txt | $(UV)
	$(INSTALL) -r requirements.txt -e .
	touch $@

.venv/installed-dev: .venv/installed requirements-dev.txt
	$(INSTALL) -r requirements-dev.txt
	touch $@

.venv/installed-tools: .venv/installed-dev $(wildcard tests/install-*.sh) tests/requirements-readers.txt
	UV=$(UV) bash tests/install-tools.sh
	bash tests/install-services.sh
	bash tests/install-browser.sh
	touch $@

run: install
	$(BIN)/shardmill run include/corpora/demo.yaml

up: install
	$(BIN)/shardmill up

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

test: lint .venv/installed-tools
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

test-fast: .venv/installed-dev
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder -m "not slow"

.venv/installed-peers: .venv/installed benchmarks/requirements-peers.txt
	$(UV) venv --quiet --clear .venv/peers
	$(UV) pip install --quiet --compile-bytecode --python .venv/peers/bin/python -r benchmarks/requirements-peers.txt
	touch $@

bench: .venv/installed-tools .venv/installed-peers
	$(BIN)/python -m compileall -q include plugins
	$(BIN)/python -m benchmarks $(SECTIONS)

compose: .env
	docker compose up --build

.env:
	$(PYTHON) docker/make_env.py > $@.partial && chmod 600 $@.partial && mv $@.partial $@

# Move the pinned versions to the newest that pyproject.toml allows.
PIN := $(UV) pip compile --quiet --refresh --python-platform linux --python-version $(file < .python-version) --no-header --no-annotate pyproject.toml
pin: | $(UV)
	$(PIN) --extra pipeline --extra celery > .uv/runtime.txt
	$(PIN) --extra pipeline --extra celery --extra dev --constraint .uv/runtime.txt > .uv/all.txt
	cp .uv/runtime.txt requirements.txt
	grep -vxFf requirements.txt .uv/all.txt > requirements-dev.txt
