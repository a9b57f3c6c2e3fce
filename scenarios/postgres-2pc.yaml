description: PostgreSQL keeps prepared transactions across checkpoints, and can finish them after a crash.
target: {postgres: {}}
workload: {two_phase: {clients: 2, ops: 120}}
steps:
  - {after_ops: 70, sql: CHECKPOINT}
  - after_ops: 70
    sql: |
      DO $$ BEGIN
        ASSERT (SELECT count(*) FROM pg_ls_dir('pg_twophase')) = (SELECT count(*) FROM pg_prepared_xacts)
          AND EXISTS (TABLE pg_prepared_xacts), 'no checkpoint has saved a prepared transaction';
      END $$
crash: {states: 40}
