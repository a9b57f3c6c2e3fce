description: A service that syncs its rows, and not its files, loses uploads.
guest: {rootfs: host, files: {/app: .}}
volumes: {data: {fs: posix}}
target: {command: {start: /usr/bin/python3 -m flask --app /app/app.py run}}
workload:
  http:
    port: 5000
    put: {send: POST /uploads, capture: {id: /id}}
    get: GET /uploads/{id}
    ops: 20
expect: violation
