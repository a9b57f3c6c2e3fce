# A crashfarm scenario. Run it with `crashfarm run FILE`, and look around with `crashfarm shell FILE`.
# For completion in your editor, save the output of `crashfarm schema` next to this file:
# yaml-language-server: $schema=scenario.schema.json
description: An HTTP service keeps every write that it has answered with a 2xx.

# The guest sees the host's files, so whatever runs on the host runs there. No write reaches them.
guest: {rootfs: host}

# Only what is written to /data survives a crash. `posix` keeps just what fsync promises, and runs at
# native speed. `ext4`, `xfs` and `btrfs` are real filesystems in a virtual machine.
volumes: {data: {fs: posix}}

# A stand-in for your service. Change EXTRA to OFF to see crashfarm find a lost write.
env:
  SERVER: |
    import http.server, sqlite3
    class Handler(http.server.BaseHTTPRequestHandler):
        def run(self, sql, *value):
            db = sqlite3.connect("/data/db", isolation_level=None, timeout=60)
            db.executescript("pragma synchronous = EXTRA; create table if not exists t(k primary key, v)")
            row = db.execute(sql, [self.path, *value]).fetchone()
            self.send_response(404 if self.command == "GET" and not row else 200)
            self.end_headers()
            self.wfile.write(row[0] if row else b"")
        def do_PUT(self):
            self.run("replace into t values(?, ?)", self.rfile.read(int(self.headers["Content-Length"])))
        def do_DELETE(self):
            self.run("delete from t where k = ?")
        def do_GET(self):
            self.run("select v from t where k = ?")
    http.server.ThreadingHTTPServer(("127.0.0.1", 8080), Handler).serve_forever()

target:
  command:
    # Runs in the foreground, and again after each crash.
    start: python3 -c "$SERVER"

workload:
  http:
    port: 8080
    put: PUT /kv/{key}         # the value is the body, and a 2xx promises the write
    get: GET /kv/{key}         # the body is the value, and a 404 means absent
    delete: DELETE /kv/{key}
    # For a JSON API:
    # put: {send: POST /put, body: '{"key": {key:json}, "value": {value:json}}'}
    # get: {send: "GET /get?key={key}", value: /result/value}
    ops: 40

# A run goes on until it has covered every crash state, or for 30 s. To give it more time:
# crash: {budget: 5m}
