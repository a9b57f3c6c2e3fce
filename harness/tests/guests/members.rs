//! One member of a cluster fails while the others go on.

use crate::folder::{Ran, TestFolder};
use crate::posix::assert_finds;

/// Member 1 takes the writes. The others ask it for all its pairs, and keep those in a file with a checksum.
const MEMBER: &str = r#"import json, os, socket, socketserver, threading, time, zlib
member, bug = int(os.environ["MEMBER"]), os.environ["BUG"]
os.chdir(f"/data{member}")
pairs, lock = {}, threading.Lock()
if os.path.exists("pairs"):
    text, _, checksum = open("pairs").read().rpartition(" ")
    if bug != "unchecked" and checksum != str(zlib.crc32(text.encode())):
        exit("error: the pairs are damaged")
    pairs = json.loads(text)

def save(new):
    global pairs
    with open("new", "w") as file:
        text = json.dumps(new)
        file.write(f"{text} {zlib.crc32(text.encode())}"); file.flush()
        (bug == "unsynced" and member > 1) or os.fsync(file.fileno())
    os.rename("new", "pairs")
    if not (bug == "name" and member == 1):
        os.fsync(folder := os.open(".", 0)); os.close(folder)
    pairs = new

def follow():
    while not time.sleep(0.05):
        try:
            with socket.create_connection(("127.0.0.1", 7001), 1) as leader:
                leader.sendall(b"all -\n")
                new = json.loads(leader.makefile().readline())
            new == pairs or save(new)
        except (OSError, ValueError):
            pass

class Handler(socketserver.StreamRequestHandler):
    def handle(self):
        for verb, key, *value in (line.decode().split() for line in self.rfile):
            with lock:
                if verb == "put" and member == 1:
                    save({**pairs, key: value[0]})
                if verb == "get" and bug == "alone" and socket.socket().connect_ex(("127.0.0.1", 7001)):
                    pairs.clear()
                answers = {"all": json.dumps(pairs), "get": pairs.get(key, "nil"), "put": "ok" if member == 1 else "error"}
            self.wfile.write(answers[verb].encode() + b"\n")

member > 1 and threading.Thread(target=follow, daemon=True).start()
socketserver.ThreadingTCPServer.allow_reuse_address = True
socketserver.ThreadingTCPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
"#;

const SCENARIO: &str = r#"
env: {BUG: none}
guest: {rootfs: host, files: {/app: .}}
volumes: {data: {fs: posix}}
target: {command: {members: 3, start: /usr/bin/python3 -S /app/member.py}}
workload:
  requests: {port: 7001, send: "put {key} {value}", ack: ok, fail: error, get: "get {key}", ops: 10, value_size: 12}
faults: [{member_power_cut: {times: 1, away: 500ms}}, {member_pause: {times: 1, away: 500ms}}]
crash: {states: 4}
"#;

fn cluster() -> TestFolder {
    let here = TestFolder::new();
    here.write("member.py", MEMBER).write("s.yaml", SCENARIO);
    here
}

fn run(here: &TestFolder, sets: &[&str]) -> Ran {
    here.run_with(&["s.yaml"], sets)
}

#[test]
fn a_sound_cluster_passes_and_its_faults_have_fired() {
    let here = cluster();
    let ran = run(&here, &["target.command.failover=echo $MEMBER has gone"])
        .exits(0)
        .says("came while a member was away")
        .says("not tried: a power cut of all members at each call");
    let faults = ran.entries()[0]["faults"].clone();
    assert!(
        faults.as_array().unwrap().iter().all(|it| it["fired"].as_u64() >= Some(4)),
        "{faults}"
    );
    run(&here, &["target.command.failover=echo no way; exit 1"]).exits(3).says("`failover` exited");
}

#[test]
fn a_follower_that_does_not_sync_is_named_with_its_call_and_replays() {
    let here = cluster();
    let ran =
        run(&here, &["env.BUG=unsynced", "faults=[{member_power_cut: {member: 2, away: 500ms}}]"]);
    let ran = ran.says("member 2").says("the pairs are damaged").says("member.py:");
    assert_finds(&ran, "power-cut", "not-synced", "/data2/pairs");
    here.crashfarm(&["replay", &ran.first_finding()]).exits(1).says("REPRODUCED");
}

/// The members agree at last, on what the leader has kept. Only new writes make that a loss for good.
#[test]
fn a_loss_that_only_the_live_cluster_shows_is_traced_by_playing_the_schedule_again() {
    let here = cluster();
    let refuses_to_rejoin = "if member == 2 and os.path.exists('/tmp/ran') and os.path.exists('mark') and not open('mark').read():\n    \
        exit('error: no mark')\nopen('/tmp/ran', 'w').close() if member == 2 else 0\nopen('mark', 'w').write('x')\nmember > 1 and threading";
    here.write("member.py", &MEMBER.replace("member > 1 and threading", refuses_to_rejoin));
    let ran = run(
        &here,
        &[
            "faults=[{member_power_cut: {member: 2, times: 2, away: 500ms}}]",
            "crash.unflushed=[drop]",
        ],
    );
    let ran = ran
        .says("The faults: member 2 loses power")
        .says("0 of 3 replays")
        .says("with nothing lost, it passed");
    assert_finds(&ran, "power-cut", "not-synced", "/data2/mark");
    here.crashfarm(&["replay", &ran.first_finding()]).exits(3).says("NOT SHOWN");
    ran.says("the schedule that failed: member 2 loses power");
}

#[test]
#[ignore = "boots guests"]
fn a_member_loses_power_in_a_guest_too() {
    let sets = [
        "--set=env.BUG=name",
        "--set=faults=[{member_power_cut: {member: 1, times: 1}}]",
        "--set=crash.unflushed=[drop]",
    ];
    cluster()
        .run(
            &[&["s.yaml", "--machine=vm", "--shrink=0s", "--set=crash.states=1"], &sets[..]]
                .concat(),
        )
        .exits(1)
        .says("lost-ack");
}

#[test]
fn the_manuals_scenario_for_a_cluster_has_both_kinds_of_power_cut() {
    let page = include_str!("../../../docs/servers.md").split_once("## Clusters").unwrap().1;
    let here = TestFolder::new();
    here.write("s.yaml", page.split("```").nth(1).unwrap().trim_start_matches("yaml"));
    let listed = here.crashfarm(&["validate", "s.yaml"]).exits(0);
    listed.says("ok s[faults=[]]").says("ok s[faults=[member_power_cut,member_pause]]");
}

#[test]
fn damage_to_one_member_may_be_refused_but_not_spread() {
    let (here, rot) = (cluster(), "faults=[{bit_rot: {volume: data1, how: [flip]}}]");
    run(&here, &[rot]).exits(0).says("refused cleanly");
    run(&here, &[rot, "env.BUG=unchecked", "crash.states=8", "timeouts.start=6s"]).exits(1);
}

#[test]
fn the_members_beside_a_damaged_one_are_judged_without_waiting_for_it_to_settle() {
    let (here, rot) = (cluster(), "faults=[{bit_rot: {volume: data1, how: [flip]}}]");
    let settle = r#"target.command.settle=/usr/bin/python3 -S -c "import socket; socket.create_connection(('127.0.0.1', $PORT))""#;
    run(&here, &[rot, settle, "env.BUG=alone"]).exits(1).says("lost-ack");
}

#[test]
fn faults_of_members_are_among_all_faults_and_refused_where_they_cannot_work() {
    let here = cluster();
    let validate = |set: &str| here.crashfarm(&["validate", "s.yaml", "--set", set]);
    validate("faults=all").exits(0).says("ok s[member_power_cut]");
    validate("volumes.data.fs=ext4").exits(2).says("needs `fs: posix`");
    validate("faults=[{member_pause: {member: 4}}]").exits(2).says("from 1 to 3");
    validate("faults=[member_pause, restart]").exits(2).says("a scenario of their own");
}
