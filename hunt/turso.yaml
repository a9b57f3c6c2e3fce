extends: shared/python.yaml
env: {DRIVER: turso}
