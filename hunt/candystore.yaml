extends: shared/store.yaml
workload: {requests: {run: candystore, batch: null}}
crash: {states: 16}
