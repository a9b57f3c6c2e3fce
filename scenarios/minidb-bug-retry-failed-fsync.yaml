description: A failed fsync is tried again, and its success is believed.
target: {minidb: {bug: retry-failed-fsync}}
workload: {bank: {clients: 4, ops: 400, checkpoint_every: 100}}
faults:
  - io_error: {volume: data, on: write, path: "**/base/**", times: 3}
crash: {states: 200}
expect: [lost-ack, partial, corrupt, no-start]
