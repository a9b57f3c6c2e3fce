extends: shared/base.yaml
env: {IPFS_PATH: /data/ipfs, IPFS_TELEMETRY: "off"}
target:
  command:
    setup: ipfs init --empty-repo
    # No pipe, since that would hide a failure of ipfs.
    dump: ipfs pin ls -q > /tmp/pins; for pin in $(sort /tmp/pins); do ipfs block get $pin > /tmp/block; cksum < /tmp/block; done
workload:
  commands: {run: ["seq ${ROUND}0 | ipfs add -q", ipfs repo gc], rounds: 3}
crash: {states: 16, during_setup: false, sync_setup: true}
