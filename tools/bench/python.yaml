description: SQLite behind a Python driver.
guest: {rootfs: host, files: {/app: .}}
volumes: {data: {fs: posix}}
target:
  command:
    setup: sqlite3 /data/db "pragma journal_mode=wal; create table t(k primary key, v)"
workload:
  requests:
    run: /usr/bin/python3 /app/store.py /data/db
    send: put {key} {value}
    ack: ok
    get: get {key}
    close: close
    open: open
