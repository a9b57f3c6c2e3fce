extends: ../examples/fjall/safe.yaml
description: After a crash while it creates a database, fjall can neither open it nor create it again.
volumes: {data: {fs: posix, fsync_saves_name: true}}
crash: {states: 150, during_setup: true}
