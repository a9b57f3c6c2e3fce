description: PostgreSQL by its own programs, so that the same commands can also run without crashfarm.
# The benchmark adds the installation to `guest.files`, and its programs to PATH.
env: {PGDATA: /data/pg, PGHOST: "@crashfarm-bench", PGDATABASE: postgres, PGUSER: postgres}
guest: {user: postgres}
target:
  command:
    setup: |
      initdb --no-sync --locale=C --username=postgres
      echo 'create table t(k text primary key, v text)' | postgres --single postgres
    start: >-
      rm -f /data/pg/postmaster.pid;
      exec postgres -h '' -k $PGHOST -c shared_buffers=8MB -c autovacuum=off
      -c recovery_init_sync_method=syncfs -c dynamic_shared_memory_type=sysv
    ready: pg_isready -q
    dump: psql -AtF ' ' -c 'select k, v from t'
workload:
  requests:
    run: psql -Atq
    send: insert into t values('{key}', '{value}') on conflict (k) do update set v = excluded.v returning 'ok';
    ack: ok
