description: A commit is answered before the WAL is synced.
target: {minidb: {bug: ack-before-fsync}}
workload: {bank: {clients: 4, ops: 400, checkpoint_every: 100}}
crash: {states: 200}
expect: [lost-ack]
