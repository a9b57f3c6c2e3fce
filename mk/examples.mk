# Real servers, each with safe and with unsafe settings. Not part of `make test`.

.PHONY: examples

examples: build
	$(call install,etcd-server mariadb-server)
	$(CRASHFARM) run examples/etcd $(ARGS)
	$(CRASHFARM) run examples/mariadb $(ARGS)
