description: pg_basebackup --no-sync exits before the backup is on disk.
extends: postgres-basebackup.yaml
env: {OPTIONS: --checkpoint=fast --no-sync}
expect: lost-ack
