extends: shared/store.yaml
workload: {requests: {run: driver, batch: null, checkpoint: null}}
