extends: shared/python.yaml
env: {DRIVER: lsm}
