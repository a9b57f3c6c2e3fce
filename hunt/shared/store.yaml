extends: base.yaml
# What the scenarios of embedded stores share. Each gives the command `run`.
target: command
workload:
  requests:
    send: put {key} {value}
    ack: ok
    fail: error
    get: get {key}
    delete: delete {key}
    batch: put {key} {value} {key2} {value2}
    checkpoint: compact
