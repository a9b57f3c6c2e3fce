description: A write that a full disk cuts short counts as complete.
target: {minidb: {bug: ignore-short-write}}
workload: {bulk: {clients: 2}}
faults:
  - disk_full: {volume: wal, free: {min: 256KiB, max: 1MiB}, then: free}
crash: {states: 200}
expect: [lost-ack, partial, corrupt, no-start]
