description: By default PostgreSQL stops at a failed fsync, and loses nothing.
extends: postgres-fsync-retry.yaml
target: {postgres: {settings: {data_sync_retry: off}}}
# After a failed write, ext4 in Linux 6.1 shows whatever the block held before, and PostgreSQL then
# reads a deleted file's bytes as a page. With `discard`, a free block holds zeroes.
volumes: {data: {mount_options: discard}}
crash: {states: 20}
expect: pass
