extends: shared/python.yaml
env: {DRIVER: mdbx}
workload: {requests: {checkpoint: null}}
