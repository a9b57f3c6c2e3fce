extends: shared/base.yaml
target: {command: {start: valkey-server --bind 127.0.0.1 --dir /data --appendonly yes --appendfsync always}}
workload:
  requests:
    port: 6379
    send: SET {key} {value}
    ack: +OK
    fail: "-"
    delete: DEL {key}
    get: GET {key}
    batch:
      send: "MULTI\nSET {key} {value}\nSET {key2} {value2}\nEXEC"
      ack: "*2\n+OK\n+OK"
    checkpoint: {send: BGREWRITEAOF, ack: {matches: "[+-].*"}}
