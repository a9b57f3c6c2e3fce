description: Without page images in the WAL, a torn page cannot be repaired.
target: {minidb: {bug: no-full-page-writes}}
workload: {bank: {clients: 4, ops: 400, checkpoint_every: 100}}
crash: {states: 200}
expect: [corrupt, no-start]
