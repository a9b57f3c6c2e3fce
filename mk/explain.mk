# Whether a run names the right cause for each planted bug. Not part of `make test`.

.PHONY: explain-check

explain-check: build
	$(call install,python3)
	python3 tools/explain_check.py $(CRASHFARM) $(ARGS)
