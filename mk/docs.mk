# The files that are made from the source. Tests fail while one is out of date.

.PHONY: docs

docs: build
	$(call install,python3)
	$(CRASHFARM) schema > scenario.schema.json
	python3 tools/reference.py $(CRASHFARM) docs/reference
