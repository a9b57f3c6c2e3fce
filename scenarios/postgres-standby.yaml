description: A synchronous standby that is promoted after the crash has every commit.
extends: postgres-safe.yaml
volumes: {standby: {}}
target: {postgres: {standby: standby}}
workload: {bank: {ops: 150}}
crash: {states: 20}
