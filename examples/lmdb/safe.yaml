description: LMDB keeps every transaction that it has committed.
env: {SYNC: 1, PYTHONPATH: /app/lib}
guest: {rootfs: host, files: {/app: .}}
target: command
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
crash: {states: 30}
