extends: nats.yaml
env: {REPLICAS: 3}
target:
  command:
    members: 3
    start: nats-server -js -sd /data$MEMBER -n m$MEMBER -a 127.0.0.1 -p 422$MEMBER --cluster_name c
      --cluster nats://127.0.0.1:622$MEMBER --routes nats://127.0.0.1:6221,nats://127.0.0.1:6222,nats://127.0.0.1:6223
    settle: echo get k0 | timeout 1 $CLIENT | grep -q nil
guest: {rootfs: host}
workload: {requests: {ops: 20}}
steps: [{after_ops: 10, run: sync}]  # or a member forgets the stream itself
faults: [{member_power_cut: {times: 1, away: 15s}}, {member_pause: {times: 1}}]
crash: {states: null, budget: 4m}
