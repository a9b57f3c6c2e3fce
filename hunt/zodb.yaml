extends: shared/python.yaml
env: {DRIVER: zodb}
