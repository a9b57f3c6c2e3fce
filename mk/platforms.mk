# crashfarm under KVM, on arm64, and on Debian's newest QEMU and kernel. None is part of `make test`.

.PHONY: test-kvm test-arm64 test-newest

test-kvm: build
	$(call install,python3 kmod jq)
	tools/test-kvm $(CRASHFARM) target/test-kvm

test-arm64:
	$(call install,gcc gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-system-arm busybox-static \
		debian-archive-keyring kmod python3)
	tools/test-arm64 target/arm64

test-newest: build
	$(call install,debian-archive-keyring jq)
	tools/test-newest $(CRASHFARM) target/test-newest $(ARGS)
