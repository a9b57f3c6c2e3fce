description: A WAL segment is whole in the archive once the server has recycled it.
volumes: {archive: {}}
guest: {user: postgres}
target:
  postgres:
    initdb: [--wal-segsize=1]
    settings:
      archive_mode: on
      archive_command: cp %p /archive/%f && sync /archive/%f /archive
    # Archiving is off until here, and the shutdown may begin one more segment.
    setup: |
      psql -c "CREATE VIEW recycled AS SELECT name
        FROM generate_series($(psql -Atc "SELECT div(pg_current_wal_lsn() - '0/0', 1048576) + 2"), 4095) n,
          pg_walfile_name('0/1'::pg_lsn + n::numeric * 1048576) name
        WHERE name < (SELECT min(name) FROM pg_ls_waldir() WHERE length(name) = 24)"
    check: |
      for segment in $(psql -Atc 'TABLE recycled'); do pg_waldump --quiet /archive/$segment; done
workload: {bulk: {clients: 2, ops: 120, checkpoint_every: 20}}
steps:
  - after_ops: 120
    sql: |
      DO $$ BEGIN
        FOR try IN 1..50 LOOP
          IF EXISTS (TABLE recycled) THEN RETURN; END IF;
          PERFORM pg_sleep(0.2);
          CHECKPOINT;
        END LOOP;
        RAISE 'no segment was recycled';
      END $$
crash: {states: 20}
