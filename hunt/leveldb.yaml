extends: shared/python.yaml
env: {DRIVER: leveldb}
