# A crashfarm scenario. Run it with `crashfarm run FILE`, and look around with `crashfarm shell FILE`.
# For completion in your editor, save the output of `crashfarm schema` next to this file:
# yaml-language-server: $schema=scenario.schema.json
description: A server keeps every write that it has acknowledged.

# The guest sees the host's files, so whatever runs on the host runs there. No write reaches them.
guest: {rootfs: host}

# Only what is written to /data survives a crash. `posix` keeps just what fsync promises, and runs at
# native speed. `ext4`, `xfs` and `btrfs` are real filesystems in a virtual machine.
volumes: {data: {fs: posix}}

# A stand-in for your server. Change EXTRA to OFF to see crashfarm find a lost write.
env:
  SERVER: |
    import socketserver, sqlite3
    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            db = sqlite3.connect("/data/db", isolation_level=None, timeout=60)
            db.executescript("pragma synchronous = EXTRA; create table if not exists t(k primary key, v)")
            sql = {"SET": "replace into t values(?, ?)", "DEL": "delete from t where k = ?",
                   "GET": "select coalesce((select v from t where k = ?), 'nil')"}
            for line in self.rfile:
                verb, *words = line.decode().split()
                [answer] = db.execute(sql[verb], words).fetchone() or ["OK"]
                self.wfile.write(f"{answer}\n".encode())
    socketserver.ThreadingTCPServer.allow_reuse_address = True
    socketserver.ThreadingTCPServer(("127.0.0.1", 7000), Handler).serve_forever()

target:
  command:
    # Runs in the foreground, and again after each crash. It has started once it listens on the port,
    # or give `ready`, a command that exits 0 by then.
    start: python3 -c "$SERVER"

workload:
  requests:
    port: 7000
    send: SET {key} {value}
    ack: OK            # the answer that promises the write
    delete: DEL {key}
    get: GET {key}     # the answer is the value, or nil; without `get`, give the target a `dump`
    clients: 2
    ops: 40

# A run goes on until it has covered every crash state, or for 30 s. To give it more time:
# crash: {budget: 5m}
