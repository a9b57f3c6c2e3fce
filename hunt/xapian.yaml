extends: shared/base.yaml
target:
  command:
    setup: simpleindex /data/db </dev/null
    dump: xapian-delve -a /data/db; xapian-check /data/db >/dev/null
workload:
  commands: {run: ["seq ${ROUND}000 ${ROUND}400 | simpleindex /data/db"], rounds: 5}
