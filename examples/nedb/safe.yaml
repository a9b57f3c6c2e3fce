description: NeDB keeps every write that is followed by a compaction, which is its only fsync.
env: {SYNC: 1}
guest: {rootfs: host, files: {/app: .}}
target: command
workload:
  requests:
    run: node /app/driver.mjs
    send: put {key} {value}
    ack: ok
    delete: delete {key}
    get: get {key}
    close: close
    open: open
crash: {states: 30}
