description: DuckDB keeps every transaction that it has committed, and none in part, while no write tears.
guest: {programs: [lib/duckdb_cli/duckdb], cpu: max}
target: command
workload:
  bank: {client: duckdb -list /data/db, checkpoint: CHECKPOINT, checkpoint_every: 30, ops: 100}
crash: {states: 30, unflushed: [keep, drop, reorder]}  # a torn write shows a bug: hunt/duckdb.yaml
