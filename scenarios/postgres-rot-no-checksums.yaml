description: Without data checksums, PostgreSQL returns damaged rows with no error.
extends: postgres-rot.yaml
target: {postgres: {checksums: false}}
expect: violation
