description: By default PostgreSQL stops at a failed fsync, and loses nothing.
extends: postgres-fsync-retry.yaml
target: {postgres: {settings: {data_sync_retry: off}}}
crash: {states: 20}
expect: pass
