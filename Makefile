# `make run` and `make test` do all the set-up that a fresh Debian machine with Rust needs.

CRASHFARM ?= target/release/crashfarm

# What building and every run need, and what the tests add.
RUN_PACKAGES := gcc libc6-dev qemu-system-x86 e2fsprogs busybox-static
TEST_PACKAGES := postgresql xfsprogs btrfs-progs sqlite3 redis-server redis-tools git \
	python3 python3-venv libnbd-bin python3-libnbd chromium procps util-linux

install = tools/install-packages $(1)

.PHONY: run test lint build

run: build
	$(CRASHFARM) run

test:
	$(call install,$(RUN_PACKAGES) $(TEST_PACKAGES))
	cargo test --locked --release --workspace

lint:
	$(call install,$(RUN_PACKAGES))
	cargo fmt --all --check
	cargo check --locked --workspace
	cargo clippy --locked --workspace --all-targets -- -D warnings

build:
	$(call install,$(RUN_PACKAGES))
	cargo build --locked --release

include $(wildcard mk/*.mk)
