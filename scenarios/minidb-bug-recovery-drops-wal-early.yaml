description: Recovery moves the redo point before its pages are on disk.
target: {minidb: {bug: recovery-drops-wal-early}}
workload: {bank: {clients: 4, ops: 400, checkpoint_every: 100}}
faults:
  - crash_in_recovery: {depth: 1}
crash: {states: 200}
expect: [lost-ack, partial, corrupt, no-start]
