extends: ../examples/duckdb/safe.yaml
description: A checkpoint rewrites a block that is in use. If that write tears, DuckDB cannot open the database.
volumes: {data: {fs: posix, fsync_saves_name: true}}
workload: {append: {client: duckdb -list /data/db, checkpoint: CHECKPOINT, checkpoint_every: 2, ops: 60}}
crash: {states: 300, unflushed: [tear]}
