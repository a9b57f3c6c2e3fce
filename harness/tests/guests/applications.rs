//! Applications that are no store of keys: lists of commands, queues, uploads, a user's own oracle, and
//! `check --rerun`.

use crate::check::Watched;
use crate::folder::{Ran, TestFolder};
use crate::posix::assert_finds;

/// A template with some of its text replaced.
fn template(name: &str, edits: &[(&str, &str)]) -> TestFolder {
    let here = TestFolder::new();
    here.crashfarm(&["init", "s.yaml", "--template", name]).exits(0);
    let text = std::fs::read_to_string(here.path().join("s.yaml")).unwrap();
    let edit = |text: String, (old, new): &(&str, &str)| {
        assert!(text.contains(old), "{old}");
        text.replace(old, new)
    };
    here.write("s.yaml", &edits.iter().fold(text, edit));
    here
}

fn run(here: &TestFolder, sets: &[&str]) -> Ran {
    here.run_with(&["s.yaml", "--set=crash.states=60"], sets)
}

#[test]
fn commands_with_times_pass_and_a_lost_one_is_a_diff() {
    run(&template("commands", &[]), &["crash.states=null"]).exits(0).says("every crash state");
    let here = template("commands", &[("; sync .", "")]);
    let ran = run(&here, &[]).says("has finished, and the dump is back at").says("--- expected");
    assert_finds(&ran, "power-cut", "name-not-synced", "/data/notes");
}

#[test]
fn a_finding_of_commands_shows_on_ext4_and_replays() {
    let here = template("commands", &[("; sync .", ""), ("fs: posix", "fs: ext4")]);
    let ran = run(&here, &["crash.states=8", "workload.commands.rounds=1"]).exits(1);
    here.crashfarm(&["replay", &ran.first_finding()]).exits(1).says("REPRODUCED");
}

#[test]
fn a_dump_that_shows_the_time_blames_no_crash() {
    // The run has some 25 dumps. Without the pause, all of them can come within one second.
    let dump = "dump: cat /data/notes; date +%s; sleep 0.06";
    let here = template("commands", &[("dump: cat /data/notes", dump)]);
    run(&here, &["crash.states=null"]).exits(3).says("dump");
}

#[test]
fn commands_that_keep_something_outside_the_volumes_are_not_blamed_for_that() {
    let list = r#"["echo $ROUND > /tmp/n; echo a$ROUND | sh -ec \"$SAVE\"", "cat /tmp/n > /dev/null; echo b$ROUND | sh -ec \"$SAVE\""]"#;
    run(&template("commands", &[]), &[&format!("workload.commands.run={list}")]).exits(0);
}

#[test]
fn a_command_that_ignores_a_failed_write_is_caught() {
    let fault = "faults=[{io_error: {on: write}}]";
    run(&template("commands", &[]), &[fault]).exits(0);
    run(&template("commands", &[("sync next;", "sync next || true;")]), &[fault]).exits(1);
}

#[test]
fn commands_go_on_after_a_kill_and_a_full_disk() {
    run(&template("commands", &[]), &["faults=[disk_full]"]).exits(0);
    run(&template("commands", &[]), &["faults=[restart]"]).exits(0);
}

#[test]
fn a_queue_passes_and_each_of_its_flaws_is_named() {
    let small = "workload.queue.value_size=20";
    run(&template("queue", &[]), &[small, "faults=[restart]"]).exits(0);
    run(&template("queue", &[("= EXTRA", "= OFF")]), &[small]).exits(1).says("not synced");
    // The checkpoint at the end must be synced, or that loses pushes too.
    let lazy = "        __import__('atexit').register(db.execute, 'pragma synchronous = EXTRA')\n        db.execute('pragma synchronous = ' + ('OFF' if verb == 'done' else 'EXTRA'))\n        rows =";
    let here = template(
        "queue",
        &[("        rows =", lazy), ("= EXTRA;", "= EXTRA; pragma journal_mode = wal;")],
    );
    run(&here, &[small]).exits(1).says("finished, and handed out again");
    run(&here, &[small, "workload.queue.redelivery=true"]).exits(0);
    let pop = "delete from jobs where id = (select min(id) from jobs) returning 'job', id, body";
    let forgetful =
        template("queue", &[("select 'job', id, body from jobs order by id limit 1", pop)]);
    run(&forgetful, &[small]).exits(1).says("acknowledged and lost");
    let stack = template("queue", &[("order by id", "order by id desc")]);
    run(&stack, &[small]).exits(3).says("popped out of order");
    run(&stack, &[small, "workload.queue.order=any"]).exits(0);
}

/// It keeps each body in a file with a number, and with LATER writes that only after its answer.
const SERVICE: &str = r#"import http.server, os, threading, time
pending = []
def save(name, body):
    with open("/data/new", "wb") as file:
        file.write(body); file.flush()
        os.environ["BUG"] == "bytes" or os.fsync(file.fileno())
    os.rename("/data/new", f"/data/{name}"); os.fsync(os.open("/data", os.O_RDONLY))
def numbers():
    return sorted(int(it) for it in os.listdir("/data") if it.isdigit())
last = 0 if os.environ["BUG"] == "ids" else max(numbers(), default=0)
class Handler(http.server.BaseHTTPRequestHandler):
    def answer(self, status, body=b"", name=""):
        self.send_response(status); self.send_header("Location", f"/files/{name}"); self.end_headers()
        self.wfile.write(body)
    def do_POST(self):
        global last
        last += 1
        save(last, self.rfile.read(int(self.headers["Content-Length"])))
        self.answer(201, name=last)
    def do_GET(self):
        name = min(numbers(), default="") if self.path == "/next" else self.path.split("/")[-1]
        is_there = os.path.isfile(f"/data/{name}")
        self.answer(200, open(f"/data/{name}", "rb").read(), name) if is_there else self.answer(404)
    def do_DELETE(self):
        os.unlink("/data/" + self.path.split("/")[-1]); os.fsync(os.open("/data", os.O_RDONLY))
        self.answer(204)
http.server.HTTPServer(("127.0.0.1", 8080), Handler).serve_forever()
"#;

fn service(workload: &str) -> TestFolder {
    let (here, head) = (
        TestFolder::new(),
        "env: {BUG: none}\nguest: {rootfs: host, files: {/app: .}}\nvolumes: {data: {fs: posix}}",
    );
    let target = "target: {command: {start: /usr/bin/python3 -S /app/service.py}}";
    here.write("service.py", SERVICE)
        .write("s.yaml", &format!("{head}\n{target}\nworkload: {workload}"));
    here
}

#[test]
fn uploads_are_read_back_by_the_ids_that_the_server_gave() {
    let here = service(
        r#"{http: {port: 8080, put: {send: POST /files, capture: {id: {header: Location}}}, get: "GET /files/{id}", delete: "DELETE /files/{id}", ops: 12, value_size: 20}}"#,
    );
    run(&here, &["crash.states=16"]).exits(0);
    run(&here, &["crash.states=16", "env.BUG=bytes"]).exits(1).says("is not synced");
}

#[test]
fn a_queue_speaks_http_too() {
    let here = service(
        r#"{queue: {port: 8080, push: POST /files, pop: {send: GET /next, capture: {id: {header: Location}}}, finish: "DELETE /files/{id}", ops: 12, value_size: 20}}"#,
    );
    run(&here, &["crash.states=16"]).exits(0);
    run(&here, &["crash.states=16", "env.BUG=bytes"]).exits(1);
}

/// It logs each write before its ack, refuses to overwrite, and applies the log only when asked to.
const LATE_SERVER: &str = r#"import os, socketserver
log, pairs = open("/data/log", "a+"), {}
os.fsync(os.open("/data", os.O_RDONLY))
class Handler(socketserver.StreamRequestHandler):
    def handle(self):
        for verb, key, *rest in (line.decode().split() for line in self.rfile):
            if verb == "put":
                assert int(rest[0]) == len(rest[1]) and f"\n{key} " not in open("/data/log").read()
                log.write(f"\n{key} {rest[1]} end"); log.flush(); os.fsync(log.fileno())
            elif verb == "apply":
                records = (line.split() for line in open("/data/log").read().replace("\0", "\n").split("\n"))
                pairs.update(it[:2] for it in records if it[2:] == ["end"])
            self.wfile.write((pairs.get(key, "nil") if verb == "get" else "ok").encode() + b"\n")
socketserver.ThreadingTCPServer(("127.0.0.1", 7000), Handler).serve_forever()
"#;

#[test]
fn a_server_that_applies_writes_later_is_read_once_it_has_settled() {
    let here = service(
        r#"{requests: {port: 7000, send: "put {key} {value:len} {value}", ack: ok, get: "get {key}", overwrite: false, ops: 12, value_size: 12}}"#,
    );
    here.write("service.py", LATE_SERVER);
    run(&here, &["crash.states=8"]).exits(3).says("fails without any crash");
    let settle = "target.command.settle=bash -c 'exec 3<>/dev/tcp/127.0.0.1/7000; echo apply all >&3; read <&3'";
    run(&here, &["crash.states=8", settle]).exits(0);
}

/// It listens at once, and only then looks at its log, whose damaged end it cannot handle.
const EARLY_LISTENER: &str = r#"import os, socket, sys, time
server, log = socket.socket(), open("/data/log", "a+")
server.bind(("127.0.0.1", 7000)); server.listen()
os.fsync(os.open("/data", os.O_RDONLY))
client, text = server.accept()[0], open("/data/log").read()
if text and not text.endswith("\n"): sys.exit("a damaged record")
pairs = dict(map(str.split, text.splitlines()))
while True:
    for verb, key, *value in map(str.split, client.makefile()):
        if verb == "put":
            for part in key, f" {value[0]}\n": log.write(part); log.flush()
            os.fsync(log.fileno()); pairs[key] = value[0]
        client.sendall((pairs.get(key, "nil") if verb == "get" else "ok").encode() + b"\n")
    client.close(); client = server.accept()[0]
"#;

#[test]
fn a_server_that_listens_and_then_fails_to_recover_has_not_started() {
    let here = service(
        r#"{requests: {port: 7000, send: "put {key} {value}", ack: ok, get: "get {key}", ops: 6, value_size: 12}}"#,
    );
    here.write("service.py", EARLY_LISTENER);
    let ran = run(&here, &["crash.states=16", "crash.unflushed=keep", "expect=[no-start]"]);
    ran.exits(0).says("the server exited with status 1 before it was ready");
}

#[test]
fn a_store_that_takes_no_write_after_any_restart_gets_no_pass() {
    let scenario = r#"
volumes: {data: {fs: posix}}
target: command
workload:
  requests:
    run: |
      test -e /data/k1 && is_old=1
      while read verb key value; do
        if [ $verb = get ]; then cat /data/$key 2>/dev/null || echo nil; continue; fi
        [ -z "$is_old" ]
        echo $value > /data/new; sync; mv /data/new /data/$key; sync; echo ok
      done
    send: put {key} {value}
    ack: ok
    get: get {key}
    ops: 5
    value_size: 12
"#;
    run(TestFolder::new().write("s.yaml", scenario), &[]).exits(3).says("further writes fail");
}

#[test]
fn a_crash_in_the_first_start_is_called_that() {
    let here = TestFolder::new();
    let scenario = r#"
volumes: {data: {fs: posix}}
target: {command: {dump: "[ -e /data/format ] || { echo 1 > /data/format; sync; }; grep -q 1 /data/format"}}
workload: {commands: {run: [echo a > /data/other; sync]}}
"#;
    run(here.write("s.yaml", scenario), &[]).exits(1).says("the crash is within the first start");
}

const TICKETS: &str = r#"
env: {SYNC: sync}
volumes: {data: {fs: posix}}
target:
  command:
    setup: echo 0 > /data/last
    check: for ticket in $(cat "$CRASHFARM_OUTPUT"); do [ $ticket -le $(cat /data/last) ]; done
workload:
  script:
    run: cd /data; for turn in 1 2 3; do echo $(($(cat last) + 1)) > new; sync new; mv new last; $SYNC .; cat last; sync .; done
promise: consistent
"#;

#[test]
fn a_check_sees_what_was_printed_before_the_cut() {
    let here = TestFolder::new();
    run(here.write("s.yaml", TICKETS), &["crash.states=null"]).exits(0).says("every crash state");
    let ran = run(&here, &["env.SYNC=true"]).exits(1);
    here.crashfarm(&["replay", &ran.first_finding()]).exits(1).says("REPRODUCED");
}

#[test]
fn a_command_must_finish_its_work_when_it_runs_again() {
    let (watched, rerun) = (Watched::new("seq 900 > in"), ["--rerun"]);
    watched.check(&rerun, "sort -r in > out").exits(0).says("or gets it when that runs again");
    let ran = watched
        .check(&rerun, "[ -e out ] || sort -r in > out")
        .says("even after the command has run again");
    assert_finds(&ran, "kill", "not-atomic", "out");
    watched
        .check(&rerun, "mkdir lock; sort in > out; rmdir lock")
        .exits(1)
        .says("was run again, and exited");
    watched.check(&rerun, "(cat in; echo more) > t; sync t; mv t in").exits(0);
    watched.check(&["--rerun", "--durable"], "sort -r in > out").exits(1);
}

#[test]
fn a_result_that_differs_each_time_needs_a_judge() {
    let (watched, stamp) = (Watched::new("seq 900 > in"), "(date +%s%N; cat in) > out");
    watched.check(&["--rerun"], stamp).exits(3).says("differs from run to run");
    watched.check(&["--rerun", "--verify=tail -n 900 out | cmp - in"], stamp).exits(0);
    watched
        .check(&["--rerun", "--dump=tail -n 900 out"], &format!("[ -e out ] || {stamp}"))
        .exits(1);
}

#[test]
fn what_cannot_work_together_is_refused() {
    for (name, set, reason) in [
        ("queue", "promise=prefix", "a queue has no prefix"),
        ("queue", "target.command.dump=true", "read back by its `pop`"),
        ("queue", "workload.queue.pop.found=job {value}", "needs the id"),
        ("queue", "workload.queue.push.body=x", "is for HTTP"),
        ("commands", "crash.by=kill", "needs `power-cut`"),
        ("commands", "target.command.dump=null", "needs a `dump`"),
        ("http", "workload.http.get={send: GET /a/b, capture: {id: /id}}", "must hold {key}"),
    ] {
        template(name, &[]).crashfarm(&["validate", "s.yaml", "--set", set]).exits(2).says(reason);
    }
}
