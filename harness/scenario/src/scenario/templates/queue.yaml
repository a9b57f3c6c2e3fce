# A crashfarm scenario. Run it with `crashfarm run FILE`, and look around with `crashfarm shell FILE`.
# For completion in your editor, save the output of `crashfarm schema` next to this file:
# yaml-language-server: $schema=scenario.schema.json
description: A queue keeps each acknowledged message, in order, until that is finished.

# The guest sees the host's files, so whatever runs on the host runs there. No write reaches them.
guest: {rootfs: host}

# Only what is written to /data survives a crash. `posix` keeps just what fsync promises, and runs at
# native speed. `ext4`, `xfs` and `btrfs` are real filesystems in a virtual machine.
volumes: {data: {fs: posix}}

# A stand-in for your queue. Change EXTRA to OFF to see crashfarm find a lost message.
env:
  QUEUE: |
    import sqlite3, sys
    db = sqlite3.connect("/data/db", isolation_level=None)
    db.executescript("pragma synchronous = EXTRA; create table if not exists jobs(id integer primary key, body)")
    sql = {"push": "insert into jobs(body) values(?)", "done": "delete from jobs where id = ?",
           "pop": "select 'job', id, body from jobs order by id limit 1"}
    for verb, *words in map(str.split, sys.stdin):
        rows = db.execute(sql[verb], words).fetchall()
        print(*rows[0] if rows else ["empty" if verb == "pop" else "ok"])

# For a server, give the target a `start`, and the workload a `port` in place of `run`.
target: command

workload:
  queue:
    run: python3 -c "$QUEUE"
    push: {send: "push {value}", ack: ok}
    pop: {send: pop, found: "job {id} {value}", absent: empty}
    finish: {send: "done {id}", ack: ok}   # without it, a pop finishes its message
    # Over HTTP:
    # push: POST /jobs
    # pop: {send: POST /jobs/next, value: /body, capture: {id: /id}}
    # finish: DELETE /jobs/{id}
    order: fifo         # or any
    redelivery: false   # true allows a finished message to come again
    ops: 40
