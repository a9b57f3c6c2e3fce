extends: shared/python.yaml
env:
  DRIVER: s3
  GARAGE_CONFIG_FILE: /app/settings/garage.toml
  KEY: GK000000000000000000000001
  SECRET: "0000000000000000000000000000000000000000000000000000000000000002"
target:
  command:
    setup: |
      garage server &
      until garage status; do sleep 0.1; done
      garage layout assign -z a -c 1G $(garage node id -q | cut -c 1-16)
      garage layout apply --version 1
      garage key import --yes $KEY $SECRET
      garage bucket create pairs
      garage bucket allow --read --write pairs --key $KEY
      kill $!; wait
    start: garage server
workload: {requests: {batch: null, checkpoint: null, close: null, open: null, ops: 30}}
crash: {states: 16, during_setup: false, sync_setup: true}
