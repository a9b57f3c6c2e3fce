description: With all its syncs turned on, Git still syncs no folder, through ten commits and a gc.
env: {GIT_DIR: /data/.git, GIT_WORK_TREE: /data, EMAIL: a@example.org, GIT_AUTHOR_NAME: A, GIT_COMMITTER_NAME: A}
guest: {programs: [git]}
volumes: {data: {fs: posix}}
target: {command: {setup: git init -q; git config core.fsync all, dump: git fsck --no-dangling; git log --all --stat}}
workload:
  commands:
    run: ["cd /data; seq $ROUND > file; git add file; git commit -qm $ROUND", "[ $ROUND != 10 ] || git gc -q"]
    rounds: 10
expect: violation
