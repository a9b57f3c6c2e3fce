extends: shared/base.yaml
guest: {rootfs: ../target/hunt/ostree}
env: {OSTREE_REPO: /data/repo}
target:
  command:
    setup: ostree init --repo /data/repo --mode archive
    dump: ostree fsck -q >/dev/null; for ref in $(ostree refs); do ostree cat $ref /file; done
workload:
  commands:
    run: ["mkdir -p /tmp/in; seq $ROUND > /tmp/in/file; ostree commit -b main --no-xattrs /tmp/in", ostree prune --refs-only --depth 0]
    rounds: 3
crash: {during_setup: false, sync_setup: true}
