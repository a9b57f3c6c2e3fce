description: With wal_level=minimal, PostgreSQL syncs the new files whose content it does not log.
extends: postgres-ddl.yaml
target:
  postgres:
    settings: {wal_level: minimal, max_wal_senders: 0, wal_skip_threshold: 0}
steps:
  - after_ops: 0
    sql: |
      DO $$ DECLARE start pg_lsn := pg_current_wal_insert_lsn(); BEGIN
        CREATE TABLE unlogged_load AS SELECT generate_series(1, 10000);
        ASSERT pg_current_wal_insert_lsn() - start < pg_relation_size('unlogged_load') / 2,
          'the rows of a new table went to the WAL';
        DROP TABLE unlogged_load;
      END $$
