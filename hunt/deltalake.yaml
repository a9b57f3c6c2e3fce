extends: shared/python.yaml
env: {DRIVER: deltalake}
workload: {requests: {checkpoint: null, delete: null, overwrite: false, ops: 10}}
