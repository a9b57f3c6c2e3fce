extends: shared/base.yaml
target: command
workload:
  queue:
    run: queue-file
    push: {send: "push {value}", ack: ok}
    pop: {send: pop}
