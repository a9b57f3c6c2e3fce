extends: shared/base.yaml
env: {IPFS_PATH: /data/ipfs, IPFS_TELEMETRY: "off"}
target:
  command:
    setup: ipfs init --empty-repo
    dump: for pin in $(ipfs pin ls -q | sort); do ipfs block get $pin | cksum; done
workload:
  commands: {run: ["seq ${ROUND}0 | ipfs add -q", ipfs repo gc], rounds: 3}
crash: {states: 16, during_setup: false, sync_setup: true}
