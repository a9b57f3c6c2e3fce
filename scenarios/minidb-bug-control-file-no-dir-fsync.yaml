description: The control file is renamed, its directory is not synced, and the old WAL goes.
target: {minidb: {bug: control-file-no-dir-fsync}}
workload: {bank: {clients: 4, ops: 400, checkpoint_every: 100}}
crash: {states: 200}
expect: [lost-ack, corrupt, no-start]
