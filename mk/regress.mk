# make regress PGSRC=DIR [TESTS='test_setup btree_index'] [ARGS='--set crash.states=20']

.PHONY: regress
regress: build
	sh mk/regress.sh "$(PGSRC)" target/regress $(TESTS)
	$(CRASHFARM) run target/regress/postgres-regress.yaml $(ARGS)
