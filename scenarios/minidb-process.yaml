description: Only minidb is killed; the kernel and its page cache live on.
extends: minidb-kill.yaml
crash: {by: process, states: 5}
