extends: shared/python.yaml
env: {DRIVER: chroma}
workload: {requests: {checkpoint: null, batch: null, ops: 30}}
crash: {states: 16}
