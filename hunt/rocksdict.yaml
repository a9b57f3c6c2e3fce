extends: ../examples/rocksdb/safe.yaml
description: Opened with its default options, rocksdict cannot open a database again after a crash.
env: {RAW: 0}
