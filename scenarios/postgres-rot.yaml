description: With data checksums, PostgreSQL notices damage to its tables and indexes.
target: {postgres: {}}
workload: {append: {ops: 200}}
# Only the main files of the user's relations. A page of zeroes, or an old one, has a valid checksum.
faults: [bit_rot: {path: "/data/pg/base/*/1[6-9][0-9][0-9][0-9]", how: [flip, junk, read-error]}]
crash: {states: 40}
