description: With three replicas, JetStream loses acknowledged messages when one member loses power.
guest: {rootfs: host, files: {/app: .}}
volumes: {data: {fs: posix, fsync_saves_name: true}}
target:
  command:
    members: 3
    start: nats-server -js -sd /data$MEMBER -n m$MEMBER -a 127.0.0.1 -p 422$MEMBER --cluster_name c
      --cluster nats://127.0.0.1:622$MEMBER --routes nats://127.0.0.1:6221,nats://127.0.0.1:6222,nats://127.0.0.1:6223
    ready: echo create S | timeout 1 /usr/bin/python3 -S /app/driver.py
    settle: echo get k0 | timeout 1 /usr/bin/python3 -S /app/driver.py | grep -q nil
workload:
  requests: {run: /usr/bin/python3 -S /app/driver.py, send: "put {key} {value}", ack: ok, fail: error, get: "get {key}", ops: 20}
steps: [{after_ops: 10, run: sync}]  # or a member forgets the stream itself
faults: [{member_power_cut: {times: 1, away: 15s}}, {member_pause: {times: 1}}]
crash: {budget: 4m}
expect: [lost-ack]
