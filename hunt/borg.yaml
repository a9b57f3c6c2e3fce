extends: shared/base.yaml
env: {BORG_REPO: /data/repo, BORG_BASE_DIR: /data/home, BORG_UNKNOWN_UNENCRYPTED_REPO_ACCESS_IS_OK: "yes"}
volumes: {data: {size: 1GiB}}
target:
  command:
    setup: borg init -e none
    dump: borg break-lock; borg list --short; borg check
workload:
  commands: {run: ["seq ${ROUND}000 | borg create ::a$ROUND -", borg prune --keep-last 1, borg compact --threshold 0], rounds: 2}
crash: {states: 45, during_setup: false, sync_setup: true}
