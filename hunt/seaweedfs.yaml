extends: shared/base.yaml
target:
  command:
    start: weed server -ip 127.0.0.1 -dir /data -filer -master.raftHashicorp -master.electionTimeout 500ms
      -master.heartbeatInterval 100ms -master.volumeSizeLimitMB 16 -volume.max 8 -volume.preStopSeconds 0
    ready: curl -sf 127.0.0.1:9333/dir/status | grep -q '"Url"' && curl -sf 127.0.0.1:8888/
workload:
  http: {port: 8888, put: "PUT /{key}?fsync=true", get: "GET /{key}", ops: 6, clients: 1, value_size: 64}
crash: {states: 6, during_setup: false, write_after: false}
