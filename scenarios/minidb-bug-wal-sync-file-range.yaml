description: sync_file_range stands in for the WAL's sync, and flushes nothing.
target: {minidb: {bug: wal-sync-file-range}}
workload: {bank: {clients: 4, ops: 400, checkpoint_every: 100}}
crash: {states: 200}
expect: [lost-ack]
