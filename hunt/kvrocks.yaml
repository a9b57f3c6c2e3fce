extends: valkey.yaml
target: {command: {start: kvrocks --bind 127.0.0.1 --port 6379 --dir /data --log-dir stdout --pidfile /tmp/pid --workers 1 --rocksdb.write_options.sync yes}}
workload: {requests: {checkpoint: {send: COMPACT}}}
