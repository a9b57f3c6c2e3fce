extends: shared/store.yaml
workload: {requests: {run: nebari}}
