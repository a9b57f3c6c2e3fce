extends: shared/store.yaml
workload: {requests: {run: feoxdb, batch: null}}
crash: {states: 16}
