description: The same changes in every state that fsync(2) allows, where no flush hides a lost fsync.
extends: postgres-ddl.yaml
volumes: {data: {fs: posix, fsync_saves_name: true}}
crash: {states: 300}
