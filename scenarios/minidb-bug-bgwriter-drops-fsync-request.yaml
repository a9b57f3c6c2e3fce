description: A file that only the background writer wrote is left out of the checkpoint.
target: {minidb: {bug: bgwriter-drops-fsync-request}}
workload: {bank: {clients: 4, ops: 400, checkpoint_every: 100}}
crash: {states: 200}
expect: [lost-ack, partial, corrupt, no-start]
