description: LevelDB keeps every batch that was written with sync.
env: {SYNC: 1, PYTHONPATH: /app/lib}
guest: {rootfs: host, files: {/app: .}}
target: {command: {setup: python3 /app/driver.py </dev/null}}  # bug.yaml crashes the first start
workload:
  requests:
    run: python3 /app/driver.py
    send: put {key} {value}
    ack: ok
    delete: delete {key}
    get: get {key}
    close: close
    open: open
    batch: put {key} {value} {key2} {value2}
    checkpoint: compact
crash: {states: 30}
