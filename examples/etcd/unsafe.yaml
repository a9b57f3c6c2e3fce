extends: safe.yaml
description: With --unsafe-no-fsync, etcd loses what it has acknowledged.
env: {FLAGS: --unsafe-no-fsync}
expect: violation
