extends: shared/base.yaml
guest: {rootfs: ../target/hunt/subversion}
env: {URL: file:///data/repo}
target:
  command:
    setup: svnadmin create /data/repo; sed -i 's/sharded 1000/sharded 3/' /data/repo/db/format
    dump: svnadmin verify -q /data/repo; svn log -q $URL | grep ^r | cut -d ' ' -f 1; svn ls $URL
workload:
  commands:
    run: ["seq ${ROUND}00 > /tmp/in; svnmucc -m $ROUND put /tmp/in $URL/file$ROUND", svnadmin pack -q /data/repo]
    rounds: 4
crash: {during_setup: false, sync_setup: true}
