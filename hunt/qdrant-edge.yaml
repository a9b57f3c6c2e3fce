extends: shared/python.yaml
env: {DRIVER: qdrant_edge}
workload: {requests: {batch: null, checkpoint: null, ops: 30}}
