description: CREATE DATABASE does not sync the files that it copies.
target: {minidb: {bug: copy-skips-fsync}}
workload: {ddl: {clients: 2, ops: 120, checkpoint_every: 20}}
crash: {states: 200}
expect: [lost-ack, corrupt]
