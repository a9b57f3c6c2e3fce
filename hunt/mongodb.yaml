extends: shared/python.yaml
env: {DRIVER: mongodb}
target:
  command:
    start: mongod --dbpath /data --bind_ip 127.0.0.1 --setParameter diagnosticDataCollectionEnabled=false
workload: {requests: {batch: null, close: null, open: null}}
crash: {states: 16}
