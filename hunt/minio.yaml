extends: shared/python.yaml
env: {DRIVER: s3, KEY: minioadmin, SECRET: minioadmin, MINIO_UPDATE: "off"}
target:
  command:
    start: minio server --address 127.0.0.1:3900 --console-address 127.0.0.1:3901 --certs-dir /tmp/certs /data/disk
    ready: curl -sf 127.0.0.1:3900/minio/health/cluster
workload: {requests: {batch: null, checkpoint: null, close: null, open: null, ops: 30}}
crash: {states: 16}
