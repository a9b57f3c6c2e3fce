description: After fsync is switched on, a system-wide sync makes PostgreSQL safe.
extends: postgres-fsync-on-unsynced.yaml
steps:
  - {after_ops: 60, sql: checkpoint}
  - {after_ops: 60, sql: alter system set fsync = on}
  - {after_ops: 60, sql: select pg_reload_conf()}
  - {after_ops: 90, sql: checkpoint}
  - {after_ops: 90, run: sync, promise_starts: true}
expect: pass
