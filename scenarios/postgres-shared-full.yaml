description: The one volume that holds both data and WAL fills; after it is grown, nothing acknowledged is missing.
extends: postgres-data-full.yaml
target: {postgres: {wal_volume: data}}
