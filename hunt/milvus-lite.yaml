extends: shared/python.yaml
env: {DRIVER: milvus_lite}
workload: {requests: {batch: null, checkpoint: null, ops: 20}}
crash: {states: 16}
