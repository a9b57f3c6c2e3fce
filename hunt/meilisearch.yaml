extends: shared/base.yaml
target:
  command:
    start: cd /tmp; exec meilisearch --no-analytics --db-path /data/db --http-addr 127.0.0.1:7700 --log-level warn
    settle: curl -sf '127.0.0.1:7700/tasks?statuses=enqueued,processing' | grep -q '"total":0'
workload:
  http:
    port: 7700
    put: {send: POST /indexes/pairs/documents, body: '[{"id": "{key}", "v": "{value}"}]'}
    get: {send: "GET /indexes/pairs/documents/{key}", value: /v}
    promise_reads: false
    clients: 1
    ops: 20
