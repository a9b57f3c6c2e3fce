extends: shared/python.yaml
env: {DRIVER: durus}
