extends: shared/python.yaml
env: {DRIVER: tantivy}
workload: {requests: {checkpoint: null, ops: 30}}
