extends: shared/base.yaml
env: {JJ_USER: A, JJ_EMAIL: a@example.org}
target:
  command:
    setup: jj git init --no-colocate /data/repo
    dump: cd /data/repo; jj log --ignore-working-copy --no-graph -T 'description'; jj file list --ignore-working-copy -r @-
workload:
  commands: {run: ["cd /data/repo; jj workspace update-stale; seq $ROUND > file$ROUND; sync file$ROUND; jj commit -m round$ROUND"], rounds: 3}
crash: {during_setup: false, sync_setup: true}
