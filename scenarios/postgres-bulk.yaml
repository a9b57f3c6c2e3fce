description: PostgreSQL keeps parallel loads that extend its files, and COPY into one table with TOAST.
extends: postgres-safe.yaml
workload: {bulk: {clients: 2, ops: 40, checkpoint_every: 15}}
steps:
  - after_ops: 40
    sql: |
      DO $$ BEGIN
        ASSERT (SELECT pg_relation_size(reltoastrelid) > 0 FROM pg_class WHERE relname = 'bulk_1'),
          'no row went to the TOAST table';
      END $$
crash: {states: 20}
