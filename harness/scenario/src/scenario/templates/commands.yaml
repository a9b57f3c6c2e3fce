# A crashfarm scenario. Run it with `crashfarm run FILE`, and look around with `crashfarm shell FILE`.
# For completion in your editor, save the output of `crashfarm schema` next to this file:
# yaml-language-server: $schema=scenario.schema.json
description: After a crash, an application shows what it did before or after the command under way.

# The guest sees the host's files, so whatever runs on the host runs there. No write reaches them.
guest: {rootfs: host}

# Only what is written to /data survives a crash. `posix` keeps just what fsync promises, and runs at
# native speed. `ext4`, `xfs` and `btrfs` are real filesystems in a virtual machine.
volumes: {data: {fs: posix}}

# A stand-in for your application. Remove `sync next;` to see crashfarm find a lost note.
env:
  SAVE: cd /data; cat > next; sync next; mv next notes; sync .

target:
  command:
    setup: touch /data/notes
    # Any text. Ids and times that are stored may be in it, but not the present time.
    dump: cat /data/notes

workload:
  commands:
    # Each runs by `sh -e`, and exiting with 0 promises its work. $ROUND counts from 1.
    run:
      - (cat /data/notes; echo "draft $ROUND, made at $(date +%s%N)") | sh -ec "$SAVE"
      - sed s/draft/final/ /data/notes | sh -ec "$SAVE"
    rounds: 3
