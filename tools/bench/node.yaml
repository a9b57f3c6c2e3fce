extends: python.yaml
description: A log behind a Node driver.
target: {command: {setup: touch /data/log; sync}}
workload: {requests: {run: node /app/store.mjs /data/log}}
