description: etcd keeps every put and delete that it has acknowledged.
env: {FLAGS: ""}
guest: {programs: [etcd]}
target:
  command:
    start: etcd --data-dir /data/etcd --listen-client-urls http://127.0.0.1:2379
      --advertise-client-urls http://127.0.0.1:2379 --heartbeat-interval 20 --election-timeout 200 $FLAGS
workload:
  http:
    port: 2379
    put: {send: POST /v3/kv/put, body: '{"key": "{key:base64}", "value": "{value:base64}"}'}
    get: {send: POST /v3/kv/range, body: '{"key": "{key:base64}"}', value: /kvs/0/value, decode: base64}
    delete: {send: POST /v3/kv/deleterange, body: '{"key": "{key:base64}"}'}
crash: {states: 30, during_setup: false}
