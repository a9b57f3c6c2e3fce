extends: safe.yaml
description: With innodb_flush_log_at_trx_commit=0, MariaDB loses its last transactions.
env: {FLUSH: 0}
expect: [lost-ack]
