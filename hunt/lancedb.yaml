extends: shared/python.yaml
env: {DRIVER: lancedb}
workload: {requests: {ops: 12, checkpoint_every: 5}}
crash: {states: 16}
