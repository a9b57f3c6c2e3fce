extends: shared/python.yaml
env: {DRIVER: semidbm}
workload: {requests: {batch: null}}
