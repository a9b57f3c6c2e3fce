# Measures how far a torn page shrinks, and how reliably exports replay. Not part of `make test`.

.PHONY: replays

replays: build
	$(call install,postgresql sqlite3)
	rm -rf target/replays
	$(CRASHFARM) run minidb-lost-fsync postgres-torn-page sqlite-default \
		--seed 1 --fail-fast --shrink 5m --out target/replays
	$(CRASHFARM) explain target/replays/findings/postgres-torn-page-1
	tools/replay-findings $(CRASHFARM) target/replays/findings/*-1
