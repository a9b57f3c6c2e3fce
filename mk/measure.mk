# Long runs that measure crashfarm itself. None is part of `make test`.

.PHONY: calibrate endurance bench

calibrate endurance bench: build
	$(call install,python3 postgresql sqlite3)
	python3 tools/$@.py $(CRASHFARM) $(ARGS)
