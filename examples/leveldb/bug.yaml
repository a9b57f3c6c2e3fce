extends: safe.yaml
description: After a power cut while it creates a database, LevelDB 1.22 can neither open it nor create it again.
volumes: {data: {fs: posix, fsync_saves_name: true}}
target: {command: {setup: null}}
crash: {states: 120}
expect: [corrupt]
