description: Correct minidb, with each way to sync the WAL and to extend a file.
target: {minidb: {settings: {extend_chunk: 32KiB}}}
workload: {append: {ops: 150, checkpoint_every: 25}}
matrix:
  target.minidb.settings.wal_sync_method: [fdatasync, fsync, open_datasync, open_sync]
  target.minidb.settings.extend: [write, fallocate, ftruncate]
crash: {states: 630}
