# Nights of runs, releases, and the checks that need the network. None is part of `make test`.

NIGHTLY_BUDGET ?= 6h
NIGHTLY_OUT ?= results/nightly
SOAK_BUDGET ?= 2h
SOAK_OUT ?= results/soak-$(shell date +%F-%H%M%S)
SCENARIOS ?= $$($(CRASHFARM) list | cut -d ' ' -f 1)
DIST_OUT ?= target/dist
DIST_VENV := target/dist-venv
ACTIONLINT = $(or $(shell command -v actionlint),target/actionlint/bin/actionlint)

.PHONY: nightly soak dist scenario-packages test-slurm test-cold-cache test-dist test-install \
	lint-workflow

scenario-packages:
	$(call install,$(RUN_PACKAGES) $(SCENARIO_PACKAGES))

nightly: build scenario-packages
	tools/nightly $(CRASHFARM) $(NIGHTLY_OUT) $(SCENARIOS) --budget $(NIGHTLY_BUDGET) $(ARGS)

soak: build scenario-packages
	python3 tools/soak.py $(CRASHFARM) $(SOAK_OUT) $(SOAK_BUDGET) $(SCENARIOS) $(ARGS)

dist: $(DIST_VENV)/installed
	$(call install,gcc libc6-dev git)
	tools/dist $(DIST_VENV)/bin/maturin $(DIST_OUT)

$(DIST_VENV)/installed: tools/dist-requirements.txt
	$(make_venv)

test-slurm: build
	$(call install,iproute2 jq util-linux)
	tools/test-slurm $(CRASHFARM)

test-cold-cache: build
	tools/test-cold-cache $(CRASHFARM) $(ARGS)

test-dist:
	$(call install,$(RUN_PACKAGES) util-linux)
	rm -rf target/test-dist
	$(MAKE) dist DIST_OUT=target/test-dist
	tools/test-install target/test-dist $(ARGS)

test-install:
	$(call install,$(RUN_PACKAGES) git util-linux)
	tools/test-install cargo $(ARGS)

# Debian does not package actionlint; conda-forge does.
lint-workflow:
	command -v $(ACTIONLINT) || micromamba create --yes --quiet --prefix $(CURDIR)/target/actionlint --channel conda-forge actionlint
	$(ACTIONLINT) .github/workflows/*.yml
