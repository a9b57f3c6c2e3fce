extends: shared/python.yaml
env: {DRIVER: ladybug}
