# `make run` and `make test` do all the set-up that a fresh Debian machine with Rust needs.

CRASHFARM ?= target/release/crashfarm

# What building and every run need, what the built-in scenarios take from the host, and what the tests add.
QEMU_PACKAGE := qemu-system-$(if $(filter aarch64,$(shell uname -m)),arm,x86)
RUN_PACKAGES := gcc libc6-dev $(QEMU_PACKAGE) e2fsprogs busybox-static
SCENARIO_PACKAGES := postgresql xfsprogs btrfs-progs sqlite3 redis-server redis-tools git python3
TEST_PACKAGES := $(SCENARIO_PACKAGES) \
	python3-venv python3-pytest python3-pytest-xdist libnbd-bin python3-libnbd chromium procps util-linux

install = tools/install-packages $(1)

# The recipe for VENV/installed, from a file of requirements.
define make_venv
$(call install,python3 python3-venv)
python3 -m venv --clear $(@D)
$(@D)/bin/pip install --quiet --disable-pip-version-check --requirement $<
touch $@
endef

LINT_VENV := target/lint-venv
MYPY := $(LINT_VENV)/bin/mypy --cache-dir $(LINT_VENV)/mypy-cache
PYTHON_FILES := tools suites/python hunt/drivers $(wildcard examples/*/*.py harness/tests/guests/programs/*.py)

.PHONY: run test test-slow lint lint-python run-packages build

run: build
	$(CRASHFARM) run

test:
	$(call install,$(RUN_PACKAGES) $(TEST_PACKAGES))
	cargo test --locked --release --workspace

# The tests that boot the most guests. CI runs these too.
test-slow:
	$(call install,$(RUN_PACKAGES) $(TEST_PACKAGES))
	cargo test --locked --release --workspace --test guests -- --ignored

lint: lint-python
	$(call install,$(RUN_PACKAGES))
	cargo fmt --all --check
	rustfmt --check --edition 2024 examples/*/*/*.rs hunt/rust/src/lib.rs hunt/rust/src/bin/*.rs
	cargo check --locked --workspace
	cargo clippy --locked --workspace --all-targets -- -D warnings

lint-python: $(LINT_VENV)/installed
	$(LINT_VENV)/bin/ruff check --no-cache $(PYTHON_FILES)
	$(LINT_VENV)/bin/ruff format --no-cache --check $(PYTHON_FILES)
	$(MYPY) --strict tools suites/python
	MYPYPATH=hunt $(MYPY) --ignore-missing-imports --package drivers
	for driver in examples/*/*.py; do $(MYPY) --ignore-missing-imports $$driver || exit; done

$(LINT_VENV)/installed: tools/lint-requirements.txt
	$(make_venv)

run-packages:
	$(call install,$(RUN_PACKAGES))

build: run-packages
	cargo build --locked --release

include $(wildcard mk/*.mk)
