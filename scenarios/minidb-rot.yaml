description: The correct engine notices every damaged block of its tables.
target: {minidb: {}}
workload: {bank: {clients: 4, ops: 200, checkpoint_every: 100}}
# A checksum in a page cannot tell that the whole page is an old one.
faults: [bit_rot: {how: [flip, zero, junk, read-error]}]
crash: {states: 60}
