extends: ../examples/h2/safe.yaml
description: After a crash while it creates a store, H2 can neither open it nor create it again.
volumes: {data: {fs: posix, fsync_saves_name: true}}
crash: {states: 90, during_setup: true, unflushed: [tear]}
