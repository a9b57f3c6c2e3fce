# A crashfarm scenario. Run it with `crashfarm run FILE`, and look around with `crashfarm shell FILE`.
# For completion in your editor, save the output of `crashfarm schema` next to this file:
# yaml-language-server: $schema=scenario.schema.json
description: A library keeps every write that it has returned from.

# The guest sees the host's files, so whatever runs on the host runs there. No write reaches them.
guest: {rootfs: host}

# Only what is written to /data survives a crash. `posix` keeps just what fsync promises, and runs at
# native speed. `ext4`, `xfs` and `btrfs` are real filesystems in a virtual machine.
volumes: {data: {fs: posix}}

# A library needs a small driver, in any language, that takes one request a line and answers it.
# This one uses Python's SQLite. Change EXTRA to OFF to see crashfarm find a lost write.
env:
  DRIVER: |
    import sqlite3, sys
    db = sqlite3.connect("/data/db", isolation_level=None)
    db.executescript("pragma synchronous = EXTRA; create table if not exists t(k primary key, v)")
    for line in sys.stdin:
        verb, *words = line.split()
        if verb == "put":
            db.execute("replace into t values(?, ?)", words)
            print("ok")
        elif verb == "delete":
            db.execute("delete from t where k = ?", words)
            print("ok")
        else:
            print(*db.execute("select v from t where k = ?", words).fetchone() or ["nil"])

# There is no server to start. `setup` could make the first files, and `check` could verify them.
target: command

workload:
  requests:
    run: python3 -c "$DRIVER"   # replace this with your own driver
    send: put {key} {value}
    ack: ok                     # the answer that promises the write
    delete: delete {key}
    get: get {key}              # the answer is the value, or nil
    ops: 40

# A run goes on until it has covered every crash state, or for 30 s. To give it more time:
# crash: {budget: 5m}
