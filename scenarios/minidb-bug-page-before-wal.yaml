description: A page can reach the disk before its WAL record.
target: {minidb: {bug: page-before-wal, settings: {bgwriter_flush: on, bgwriter_commits: 2}}}
workload: {bank: {clients: 4, ops: 400, checkpoint_every: 100}}
crash: {states: 200}
expect: [corrupt, partial, no-start]
