extends: cluster-safe.yaml
description: With --unsafe-no-fsync, three members are no safer than one when all lose power.
env: {FLAGS: --unsafe-no-fsync}
expect: violation
