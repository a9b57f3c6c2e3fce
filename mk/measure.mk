# Long runs that measure crashfarm itself. None is part of `make test`.

.PHONY: calibrate endurance endurance-posix compare-models check-memory bench litmus

calibrate endurance: build
	$(call install,python3)
	python3 tools/$@.py $(CRASHFARM) $(ARGS)

# make endurance-posix [STATES=100000]
endurance-posix: build
	$(call install,python3 postgresql sqlite3 redis-server redis-tools)
	python3 tools/endurance.py $(CRASHFARM) --posix $(or $(STATES),100000) $(ARGS)

compare-models: build
	$(call install,python3)
	python3 tools/calibrate.py $(CRASHFARM) --models --seeds 2 $(ARGS)

check-memory: build
	$(call install,python3)
	python3 tools/check_memory.py $(CRASHFARM) $(ARGS)

# make bench [LAZYFS=BINARY] [ARGS='--only sqlite']
bench: build
	$(call install,python3 postgresql sqlite3 util-linux nodejs default-jdk-headless $(if $(LAZYFS),fuse3))
	javac -d target/bench tools/bench/Store.java
	python3 tools/bench.py $(CRASHFARM) $(if $(LAZYFS),--lazyfs '$(abspath $(LAZYFS))') $(ARGS)

# make litmus [SEED=7] [PROGRAMS=5000] [STATES=50000] [JOBS=2]
litmus:
	$(call install,$(RUN_PACKAGES) xfsprogs btrfs-progs)
	LITMUS_SEED=$(or $(SEED),$(shell date +%s)) LITMUS_JOBS=$(or $(JOBS),$(shell nproc)) \
	LITMUS_PROGRAMS=$(or $(PROGRAMS),5000) LITMUS_STATES=$(or $(STATES),50000) \
		cargo test --locked --release --workspace --test guests litmus::random -- --nocapture
