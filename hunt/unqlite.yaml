extends: shared/python.yaml
env: {DRIVER: unqlite}
workload: {requests: {checkpoint: null}}
