extends: cluster-safe.yaml
description: With --unsafe-no-fsync, three members are no safer than one when all lose power.
env: {FLAGS: --unsafe-no-fsync}
steps: [{after_ops: 10, run: sync, promise_starts: true}]  # or the crash takes the cluster itself
crash: {states: 2, unflushed: [drop]}  # members that have lost different parts time out, which is slow
expect: [lost-ack]
