description: Cancelling a dropped file's fsync also hits the file that reuses its number.
target: {minidb: {bug: forget-cancels-new-fsync}}
workload: {ddl: {clients: 2, ops: 120, checkpoint_every: 20}}
crash: {states: 200}
expect: [lost-ack, partial, corrupt, no-start]
