extends: ../examples/beanstalkd/queue.yaml
guest: {rootfs: ../target/hunt/beanstalkd, programs: null}
volumes: {data: {fsync_saves_name: true}}
expect: pass
