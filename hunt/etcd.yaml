extends: ../examples/etcd/safe.yaml
guest: {rootfs: ../target/hunt/etcd, programs: null}
volumes: {data: {fs: posix, fsync_saves_name: true}}
crash: {states: 60, during_setup: null}
timeouts: {start: 10s, op: 5s, check: 20s}
