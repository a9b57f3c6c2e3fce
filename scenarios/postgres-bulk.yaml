description: PostgreSQL keeps parallel loads that extend its files.
extends: postgres-safe.yaml
workload: {bulk: {clients: 2, ops: 40, checkpoint_every: 15}}
crash: {states: 20}
