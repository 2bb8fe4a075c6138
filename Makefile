PYTHON ?= python3
VENV := .venv
# The versions of the Python packages. `make lock` updates them.
LOCKED := --constraint constraints.txt
BIN := $(VENV)/bin
OLD_FASTAPI := $(VENV)/old-fastapi
DEVELOP := VIRTUAL_ENV=$(CURDIR)/$(VENV) PIP_QUIET=1 $(BIN)/maturin develop --locked
export PYO3_PYTHON := $(CURDIR)/$(BIN)/python
# The tests start hundreds of Python processes, which must not each compile the package anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo check test lint lock build build-quick bench bench-count soak fuzz
.PHONY: lint-python lint-rust test-programs test-envoy test-install test-newest test-servers test-traefik test-upgrade

demo: $(VENV)/demo.installed
	@echo "Downloading the Rust crates"
	@cargo fetch --quiet --locked
	@echo "Building Weirlock. The first time, this takes about two minutes on two cores"
	@$(DEVELOP) --profile demo
	@$(BIN)/python examples/demo.py

# The lints, the Rust tests and the Python module share one profile. The tests' packages give the
# dependencies the same features as the module does, so that those are built once.
QUICK := --locked --profile quick
CARGO_TEST := cargo test $(QUICK) --workspace --exclude weirlock-bench --exclude weirlock-surface
SLOW_TESTS := properties:: prefetch::model sentinel:: cluster:: tls::
# Most tests wait for servers, so more run at once than there are cores.
PYTEST := $(BIN)/pytest -q -n 4 --dist worksteal

# The everyday loop: the lints, the Rust tests that take seconds, and the tests of the ASGI door.
check: lint build-quick
	@scripts/need redis-server
	$(CARGO_TEST) --quiet --tests -- $(SLOW_TESTS:%=--skip %)
	$(PYTEST) tests/door -k 'not redis'

test:
	@$(MAKE) --no-print-directory -j2 lint test-programs
	@$(MAKE) --no-print-directory build-quick
	$(CARGO_TEST)
	PYTHONPATH=$(OLD_FASTAPI) EXPECTED_FASTAPI=0.115 $(PYTEST) tests/door
	$(PYTEST)

test-programs: $(OLD_FASTAPI)
	@scripts/need redis-server postgres nginx caddy chromium firefox-esr curl openssl node

lint: lint-rust lint-python

lint-rust: | $(BIN)/python
	@(cargo fmt --version && cargo clippy --version) >/dev/null 2>&1 || rustup component add rustfmt clippy
	cargo fmt --check
	cargo clippy $(QUICK) --workspace --all-targets -- -D warnings
	cargo clippy $(QUICK) -p weirlock --no-default-features -- -D warnings

lint-python: $(VENV)/test.installed
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy

build: $(VENV)/demo.installed
	$(DEVELOP) --quiet --release

# Lightly optimised, and so ready much sooner.
build-quick: $(VENV)/demo.installed
	$(DEVELOP) --quiet --profile quick

bench: $(VENV)/bench.installed build
	@scripts/need redis-server postgres nginx haproxy wrk
	cargo build --quiet --release --locked -p weirlock-bench
	$(BIN)/python -m bench

# Counts each request's instructions, and fails above the budgets in bench/budgets.toml.
bench-count: $(VENV)/test.installed build
	@scripts/need redis-server nginx valgrind
	$(BIN)/python -m bench.count

soak: $(VENV)/bench.installed build
	@scripts/need redis-server wrk
	$(BIN)/python -m bench.soak

# Each fuzz target in turn, or `make fuzz FUZZ=paths FUZZ_SECONDS=600`. It needs a C++ compiler.
FUZZ ?= $(notdir $(wildcard fuzz/inputs/*))
FUZZ_SECONDS ?= 180
fuzz: export CARGO_PROFILE_RELEASE_LTO := off
fuzz:
	@cargo fuzz --version >/dev/null 2>&1 || cargo install --locked cargo-fuzz
	@set -e; for name in $(FUZZ); do \
		mkdir -p target/corpus/$$name; \
		cargo fuzz run --sanitizer none --features libfuzzer --codegen-units 16 $$name \
			target/corpus/$$name fuzz/inputs/$$name -- -max_total_time=$(FUZZ_SECONDS) -timeout=10; \
	done

# `make test` with the newest Python packages, in an environment of its own.
test-newest:
	rm -rf target/newest
	$(MAKE) test VENV=target/newest LOCKED=

lock: $(VENV)/lock.installed
	$(BIN)/uv pip compile --quiet --upgrade --universal --python-version 3.10 --no-annotate \
		--custom-compile-command 'make lock' --output-file constraints.txt \
		--group test --group bench --group lock pyproject.toml

# Each way to install, outside the checkout. Those through git take the last commit.
test-install: $(VENV)/test.installed build
	$(BIN)/pytest -q -m install

# The conformance suite and the tests of access on other servers, from conda-forge. It needs micromamba.
SERVERS := redis-server=6.2 redis-server=8 valkey-server=9
test-servers: $(VENV)/test.installed build
	@set -e; for server in $(SERVERS); do \
		prefix=$(CURDIR)/target/servers/$$(echo $$server | tr = -); \
		[ -d $$prefix ] || micromamba create -q -y -p $$prefix -c conda-forge $$server; \
		export REDIS_SERVER=$$prefix/bin/$${server%=*}; \
		$$REDIS_SERVER --version; \
		cargo test --locked -q -p weirlock; \
		$(BIN)/pytest -q tests/stores --ignore tests/stores/test_outages.py; \
	done

# Forward-auth through Traefik, from conda-forge. It needs micromamba.
TRAEFIK := $(CURDIR)/target/servers/traefik
test-traefik: $(VENV)/test.installed build
	@[ -d $(TRAEFIK) ] || micromamba create -q -y -p $(TRAEFIK) -c conda-forge traefik
	TRAEFIK=$(TRAEFIK)/bin/traefik $(BIN)/pytest -q -m traefik

# Forward-auth through Envoy, which you supply: `make test-envoy ENVOY=/usr/local/bin/envoy`.
ENVOY ?= envoy
test-envoy: $(VENV)/test.installed build-quick
	ENVOY=$(ENVOY) $(BIN)/pytest -q -m envoy

# A rolling deploy: the last release, from the git history, beside this checkout on one store.
RELEASE := 22cbd1a
RELEASED := $(CURDIR)/target/released/$(RELEASE)
test-upgrade: $(VENV)/test.installed build-quick $(RELEASED)/package
	RELEASED_PACKAGE=$(RELEASED)/package $(BIN)/pytest -q -m upgrade

$(RELEASED)/package: | $(VENV)/test.installed
	mkdir -p $(RELEASED)/source
	git archive $(RELEASE) | tar -x -C $(RELEASED)/source
	cd $(RELEASED)/source && $(CURDIR)/$(BIN)/maturin build --quiet --locked -i $(PYO3_PYTHON) -o ../wheel
	$(BIN)/python -m pip install --quiet --no-deps --target $@ $(RELEASED)/wheel/*.whl

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

.PRECIOUS: $(VENV)/%.installed
$(VENV)/%.installed: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing the Python packages for '$*' into $(VENV)"
	@$(BIN)/python -m pip install --quiet 'pip>=25.1'
	@$(BIN)/python -m pip install --quiet $(LOCKED) --group $*
	@touch $@

$(OLD_FASTAPI): $(VENV)/test.installed
	rm -rf $@
	$(BIN)/python -m pip install --quiet --no-deps --target $@ --group old-fastapi
