# Other people's software: the examples, and the hunt for its bugs. Neither is part of `make test`.

EXAMPLES := $(notdir $(patsubst %/,%,$(wildcard examples/*/)))

.PHONY: examples hunt

# make examples [ONLY='lmdb redb'] [ARGS='--set volumes.data.fs=xfs']
examples: build
	@failed=; for example in $(or $(ONLY),$(EXAMPLES)); do \
		tools/install-example examples/$$example && \
		tools/run-example $(CRASHFARM) examples/$$example $(ARGS) || failed="$$failed $$example"; \
	done; [ -z "$$failed" ] || { echo "Not as expected:$$failed"; exit 1; }

# make hunt [ONLY='sled black'] [ARGS='--set faults=all']
hunt: build
	$(call install,python3 python3-pip debian-archive-keyring $(if $(shell command -v npm),,nodejs npm))
	python3 tools/hunt.py $(CRASHFARM) $(ARGS) $(if $(ONLY),--only $(ONLY))
