description: When its primary loses power, a synchronous standby that is promoted has every commit.
env:
  STANDBYS: "*"
  PGHOST: /tmp
  PGDATABASE: postgres
  PATH: /usr/lib/postgresql/15/bin:/usr/bin:/bin
guest: {rootfs: host, user: postgres}
volumes: {data: {fs: posix, fsync_saves_name: true, size: 512MiB}}
target:
  command:
    members: 2
    setup: |
      if [ $MEMBER = 2 ]; then cp -a /data1/db /data2/db; touch /data2/db/standby.signal; exit; fi
      initdb --no-sync --wal-segsize=1 /data1/db
      echo 'create table t(k text primary key, v text)' | postgres --single -D /data1/db postgres
    # Once the other has been promoted, a member starts as a new copy of that.
    start: |
      cd /data$MEMBER; other=$((3 - MEMBER))
      if [ -e /tmp/deposed$MEMBER ]; then
        rm -rf db; pg_basebackup -p 543$other -c fast -D db; touch db/standby.signal; sync -f .; rm /tmp/deposed$MEMBER
      fi
      exec postgres -D db -p 543$MEMBER -k /tmp -c listen_addresses= -c shared_buffers=8MB -c wal_keep_size=64MB \
        -c "primary_conninfo=host=/tmp port=543$other" -c "synchronous_standby_names=$STANDBYS" -c wal_retrieve_retry_interval=100
    ready: pg_isready -p 543$MEMBER
    failover: |
      [ ! -e /data$MEMBER/db/standby.signal ] && [ ! -e /tmp/deposed$MEMBER ] || exit 0
      until pg_isready -p 543$((3 - MEMBER)); do sleep 0.1; done
      psql -p 543$((3 - MEMBER)) -c 'select pg_promote()'; touch /tmp/deposed$MEMBER
    dump: psql -p 543$MEMBER -AtF ' ' -c 'select k, v from t'
workload:
  requests:
    run: psql -p 543$MEMBER -v ON_ERROR_STOP=1
    send: insert into t values('{key}', '{value}') on conflict (k) do update set v = excluded.v;
    ack: INSERT 0 1
    ops: 20
    value_size: 40000  # so that what a paused standby has missed does not fit into its socket
faults: [{member_power_cut: {member: 1, times: 1, away: 3s}}, {member_pause: {member: 2, times: 1, away: 3s}}]
crash: {states: 8}
