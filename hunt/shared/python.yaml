extends: store.yaml
# What the scenarios of stores in Python share. Each names its module in drivers/.
workload: {requests: {run: cd /app; exec python3 -m drivers $DRIVER, close: close, open: open}}
