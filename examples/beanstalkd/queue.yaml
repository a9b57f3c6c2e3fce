description: A kill while beanstalkd appends a job to its binlog leaves a job of zeroes.
guest: {programs: [beanstalkd]}
volumes: {data: {fs: posix}}
target: {command: {start: beanstalkd -l 127.0.0.1 -b /data -f 0 -s 1048576}}
workload:
  queue:
    port: 11300
    push: {send: "put 0 0 60 {value:len}\r\n{value}\r", ack: "INSERTED {id}"}
    pop: {send: "reserve-with-timeout 0\r", found: "RESERVED {id} {value:len}\n{value}", absent: TIMED_OUT}
    finish: {send: "delete {id}\r", ack: DELETED}
    fail: {matches: "JOB_TOO_BIG|OUT_OF_MEMORY|INTERNAL_ERROR"}
expect: [phantom, lost-ack]
