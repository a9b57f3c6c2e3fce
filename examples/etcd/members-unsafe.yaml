extends: members-safe.yaml
description: With --unsafe-no-fsync, the power cut of one member is too much.
env: {FLAGS: --unsafe-no-fsync}
steps: [{after_ops: 10, run: sync}]  # or a member forgets the cluster itself
faults: [member_power_cut]
expect: violation
