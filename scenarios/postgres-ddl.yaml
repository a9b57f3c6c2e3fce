description: PostgreSQL keeps tables that are made, filled, emptied and dropped, and a copied database.
extends: postgres-safe.yaml
workload: {ddl: {clients: 2, ops: 60}}
crash: {states: 20}
