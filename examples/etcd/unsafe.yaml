extends: safe.yaml
description: With --unsafe-no-fsync, etcd loses what it has acknowledged.
env: {FLAGS: --unsafe-no-fsync}
steps: [{after_ops: 10, run: sync, promise_starts: true}]  # or the crash takes the cluster itself
crash: {states: 8, unflushed: [drop], background: quiet}
expect: [lost-ack]
