description: Correct minidb, with each way to sync the WAL and to extend a file.
target: {minidb: {settings: {extend_chunk: 32KiB}}}
workload: {append: {}}
matrix:
  target.minidb.settings.wal_sync_method: [fdatasync, fsync, open_datasync, open_sync]
  target.minidb.settings.extend: [write, fallocate, ftruncate]
  workload:
    - append: {ops: 200, checkpoint_every: 40}
    - ddl: {clients: 2, ops: 80, checkpoint_every: 15}
crash: {states: 320}
