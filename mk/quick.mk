# Every test that needs no guest, PostgreSQL or browser. It shares its build with `make test`.

.PHONY: quick

quick:
	$(call install,gcc libc6-dev python3 libnbd-bin python3-libnbd)
	cargo test --locked --release --workspace --lib --test cli --test nbd --test server
