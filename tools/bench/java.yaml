extends: node.yaml
description: A log behind a Java driver. `make bench` compiles that.
env: {CLASSPATH: /app/classes}
guest: {files: {/app: null, /app/classes: ../../target/bench}}
workload: {requests: {run: java -XX:TieredStopAtLevel=1 Store /data/log}}
