# PostgreSQL built from a source tree. Neither is part of `make test`.

.PHONY: regress mutants

# make regress PGSRC=DIR [TESTS='test_setup btree_index'] [ARGS='--set crash.states=20']
regress: build
	$(call install,make python3)
	sh mk/regress.sh "$(PGSRC)" target/regress $(TESTS)
	rm -rf target/regress/results
	$(CRASHFARM) run target/regress/postgres-regress.yaml --out target/regress/results $(ARGS)
	python3 tools/regress_report.py "$(PGSRC)" target/regress/results

# make mutants PGSRC=DIR [ARGS='--only "twophase.c:*"']
mutants: build
	$(call install,make python3 bison flex perl)
	python3 tools/mutants.py $(CRASHFARM) "$(PGSRC)" $(ARGS)
