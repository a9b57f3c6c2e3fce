description: A commit does not sync the WAL.
target: {minidb: {bug: skip-wal-fsync}}
workload: {bank: {clients: 4, ops: 400, checkpoint_every: 100}}
crash: {states: 200}
expect: [lost-ack]
