description: Switching fsync on is not enough, even with a checkpoint; what was written while it was off stays unsynced.
extends: postgres-safe.yaml
target: {postgres: {settings: {fsync: off}}}
# The first cold table is finished after a sixth of the operations, and never touched again.
workload: {bank: {clients: 4, ops: 180, checkpoint_every: 0}}
steps:
  - {after_ops: 60, sql: checkpoint}
  - {after_ops: 60, sql: alter system set fsync = on}
  - {after_ops: 60, sql: select pg_reload_conf()}
  - {after_ops: 90, sql: checkpoint, promise_starts: true}
crash: {states: 20}
expect: [lost-ack, partial, corrupt, no-start]
