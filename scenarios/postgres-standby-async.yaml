description: With synchronous_commit=local, the primary answers before the standby has the commit.
extends: postgres-standby.yaml
target: {postgres: {settings: {synchronous_commit: local}}}
expect: [lost-ack]
