extends: python.yaml
description: H2's MVStore behind a Java driver. `make bench` compiles that.
env: {CLASSPATH: "/app:/usr/share/java/h2.jar"}
guest: {files: {/app: ../../target/bench}}
target: {command: {setup: java Store /data/db </dev/null}}
workload: {requests: {run: java -XX:TieredStopAtLevel=1 Store /data/db}}
