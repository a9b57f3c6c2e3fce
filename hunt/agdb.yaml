extends: shared/store.yaml
workload: {requests: {run: agdb}}
crash: {states: 800}
