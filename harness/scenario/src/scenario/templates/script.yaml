# A crashfarm scenario. Run it with `crashfarm run FILE`.
# For completion in your editor, save the output of `crashfarm schema` next to this file:
# yaml-language-server: $schema=scenario.schema.json
description: A file that is replaced by write, sync, rename, sync keeps its acknowledged value.

# The guest has a shell and the usual small tools. Add your own program here.
# guest:
#   programs: [sqlite3]                              # from the host's PATH, with their libraries
#   files: {/usr/local/bin/store: target/release/store}   # guest path: host path

# Only what is written to a volume survives a crash. The default is one, mounted at /data.
# volumes:
#   data: {fs: xfs, size: 512MiB}

target:
  command:
    # Makes the starting files, on empty volumes.
    setup: echo 0 > /data/counter
    # Runs after each crash, and prints what is stored as KEY VALUE lines.
    dump: echo "counter $(cat /data/counter)"
    # A server also needs `start` and `ready`. `check` runs a consistency check of your own.

workload:
  script:
    # Print `@try KEY VALUE` before each write, and `@ack` once it is promised to be durable.
    # Delete the second `sync` to see crashfarm find a lost write.
    run: |
      for n in $(seq 10); do
        echo "@try counter $n"
        echo "$n" > /data/next
        sync /data/next
        mv /data/next /data/counter
        sync /data
        echo @ack
      done

# durable: every acknowledged write survives. The others are prefix and consistent.
promise: durable

# A run goes on until it has covered every crash state, or for 30 s. To give it more time:
# crash: {budget: 5m}

expect: pass
