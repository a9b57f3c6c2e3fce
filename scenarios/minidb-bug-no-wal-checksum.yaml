description: Recovery replays a torn WAL record.
target: {minidb: {bug: no-wal-checksum}}
workload: {bank: {clients: 4, ops: 400, checkpoint_every: 100}}
crash: {states: 200}
expect: [corrupt, partial, phantom, no-start]
