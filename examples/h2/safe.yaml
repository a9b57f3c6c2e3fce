description: H2's MVStore keeps every commit that is followed by sync().
env: {SYNC: 1, CLASSPATH: "/app:/usr/share/java/h2.jar"}
guest: {rootfs: host, files: {/app: bin}}
target: {command: {setup: java Driver </dev/null}}
workload:
  requests:
    run: java -XX:TieredStopAtLevel=1 Driver
    send: put {key} {value}
    ack: ok
    delete: delete {key}
    get: get {key}
    close: close
    open: open
    batch: put {key} {value} {key2} {value2}
crash: {states: 30}
