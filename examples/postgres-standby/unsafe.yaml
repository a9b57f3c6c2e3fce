extends: safe.yaml
description: An asynchronous standby that is promoted lacks the last commits.
env: {STANDBYS: ""}
expect: [lost-ack]
