description: Once pg_basebackup has exited 0, the backup is whole and starts.
env: {OPTIONS: --checkpoint=fast}
volumes: {backup: {}}
guest: {user: postgres}
target:
  postgres:
    initdb: [--wal-segsize=1]
    setup: psql -c "CREATE TABLE t AS SELECT generate_series(1, 5000) AS n"
    # Starting a backup changes it, so a copy is started.
    dump: |
      pg_verifybackup --quiet --no-parse-wal /backup/pg || exit 0
      rm -rf /tmp/pg; cp -Rp /backup/pg /tmp/pg
      echo 'SELECT count(*) FROM t' | postgres --single -F -D /tmp/pg postgres |
        sed -n 's/.*count = "\([0-9]*\)".*/rows \1/p'
workload:
  script:
    run: |
      echo @try rows 5000
      pg_basebackup $OPTIONS --pgdata=/backup/pg
      echo @ack
crash: {states: 8, write_after: false, background: quiet}
timeouts: {op: 3m, check: 3m}
