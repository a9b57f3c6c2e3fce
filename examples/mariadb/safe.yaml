description: MariaDB keeps every transaction that it has committed, and none in part.
env: {FLUSH: 1, OPTIONS: --no-defaults --datadir=/data/db --user=root --innodb-log-file-size=8M}
guest: {rootfs: host}
target:
  command:
    setup: mariadb-install-db $OPTIONS --force
    start: mariadbd $OPTIONS --socket=/tmp/socket --skip-networking --innodb-flush-log-at-trx-commit=$FLUSH
    ready: mariadb-admin --no-defaults --socket=/tmp/socket ping
workload:
  bank: {client: mariadb --no-defaults --socket=/tmp/socket test, clients: 3, ops: 100}
crash: {states: 30}
