description: With fsync=off, the dump after a crash lacks what the SQL wrote, or cannot be made.
extends: postgres-sql.yaml
target: {postgres: {settings: {fsync: off}}}
expect: [lost-ack, corrupt]
