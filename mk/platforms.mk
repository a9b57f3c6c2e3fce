# crashfarm under KVM, and on Debian's newest QEMU and kernel. Neither is part of `make test`.

.PHONY: test-kvm test-newest

test-kvm: build
	$(call install,python3 kmod jq)
	tools/test-kvm $(CRASHFARM) target/test-kvm

test-newest: build
	$(call install,debian-archive-keyring jq)
	tools/test-newest $(CRASHFARM) target/test-newest $(ARGS)
