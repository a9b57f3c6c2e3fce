extends: shared/base.yaml
guest: {rootfs: ../target/hunt/nats}
env: {REPLICAS: 1, CLIENT: python3 -PSu /app/drivers/nats.py}
target:
  command:
    start: nats-server -c /app/settings/nats.conf -sd /data -a 127.0.0.1 -p 4221
    ready: echo create S | timeout 2 $CLIENT
workload:
  requests: {run: $CLIENT, send: "put {key} {value}", ack: ok, fail: error, get: "get {key}"}
