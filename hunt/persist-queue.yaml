extends: queue-file.yaml
workload: {queue: {run: cd /app; exec python3 -m drivers.persist_queue}}
