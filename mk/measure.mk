# Long runs that measure crashfarm itself. None is part of `make test`.

.PHONY: calibrate endurance bench

calibrate endurance: build
	$(call install,python3)
	python3 tools/$@.py $(CRASHFARM) $(ARGS)

# make bench [LAZYFS=BINARY] [ARGS='sqlite boot']
bench:
	$(call install,$(RUN_PACKAGES) postgresql sqlite3 $(if $(LAZYFS),fuse3))
	LAZYFS='$(abspath $(LAZYFS))' cargo bench --locked --bench speed -- $(ARGS)
