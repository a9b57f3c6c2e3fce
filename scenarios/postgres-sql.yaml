description: After varied SQL and a crash, PostgreSQL's pg_dump is what it was before.
target: {postgres: {}}
workload: {sql: {}}
crash: {states: 8}
