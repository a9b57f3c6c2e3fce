//! A guest reaches nothing, and nothing passes from one crash state to the next.

use serde_json::Value;

use crate::folder::TestFolder;

const WORKLOAD: &str = r#"
workload:
  script:
    run: for n in 1 2 3; do echo "@try n $n"; echo $n > /data/t; sync; mv /data/t /data/n; sync; echo @ack; done
"#;

#[test]
fn a_state_finds_nothing_of_the_one_before_and_no_route_out() {
    let check = r#"
guest: {programs: [ipcmk]}
target:
  command:
    check: |
      test $(wc -l < /proc/sysvipc/shm) = 1
      test -z "$(pidof sleep)"
      for left in /tmp/left /dev/left /dev/shm/left /etc/left; do test ! -e $left; touch $left; done
      test -c /dev/full; rm /dev/full
      ipcmk -M 4096
      setsid sleep 600 &
      test -z "$(awk '$2 == "00000000"' /proc/net/route)"
promise: consistent
crash: {states: 6}
"#;
    TestFolder::new()
        .write("leaks.yaml", &format!("{check}{WORKLOAD}"))
        .run(&["leaks.yaml"])
        .exits(0)
        .says("6 states");
}

#[test]
fn a_server_on_the_guests_loopback_is_reached() {
    let local = "target.command.start=redis-server --bind 127.0.0.1 --dir /data --appendonly yes --appendfsync always";
    let sets = ["--set", local, "--set", "target.command.ready=null", "--set", "crash.states=3"];
    let here = TestFolder::new();
    let ran = here.run(&[&["redis-always"][..], &sets].concat()).exits(0);
    assert_eq!(ran.entry("redis")["acks_checked"], Value::from(100));
}
