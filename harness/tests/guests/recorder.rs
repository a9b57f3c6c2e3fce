//! The recorder of posix volumes sees every way to write and to sync, under real FUSE.

use std::process::Command;

use crate::check::Watched;
use crate::folder::TestFolder;
use crate::posix::assert_finds;
use crate::sandbox::in_mount_namespace;

const WAYS_C: &str = include_str!("programs/ways.c");
/// They differ in one sector, which cannot tear.
const TWO_FILES: &str = "seq 9999 | head -c 8192 > db; { yes new | head -c 512; tail -c +513 db; } | head -c 4096 > new";
/// Fails if the recorder has made up or garbled a byte.
const IS_OLD_OR_NEW: &str = "--verify=cmp -n 4096 db new || seq 9999 | cmp -n 8192 db -";

fn with_ways(gcc_flags: &str) -> Watched {
    let watched = Watched::new(TWO_FILES);
    watched.around.write("ways.c", WAYS_C);
    watched.around.shell(&format!("gcc {gcc_flags} -pthread -o ways ways.c"));
    watched
}

/// Each way passes in its right version, and is caught in its wrong one.
fn assert_tells_apart(gcc_flags: &str, ways: &[&str]) {
    let watched = with_ways(gcc_flags);
    for way in ways {
        println!("{way}");
        let check = |version| {
            let flags = ["--durable", IS_OLD_OR_NEW];
            watched.check_by(Command::new("env"), &flags, &["../ways", way, version])
        };
        check("right").exits(0).says("every crash state");
        assert_finds(&check("wrong"), "power-cut", "not-synced", "db");
    }
}

#[test]
fn threads_and_children() {
    assert_tells_apart("", &["thread", "child"]);
}

#[test]
fn a_static_program() {
    assert_tells_apart("-static", &["child", "sync"]);
}

#[test]
fn mappings() {
    assert_tells_apart("", &["msync", "mapping_and_fsync"]);
}

#[test]
fn an_edit_through_a_mapping_is_not_taken_for_atomic() {
    let ran = with_ways("").check_by(Command::new("env"), &[], &["../ways", "msync", "right"]);
    ran.exits(3).says("changes db in place through a mapping");
}

#[test]
fn direct_and_synced_writes() {
    assert_tells_apart("", &["direct", "direct_dsync", "dsync", "pwritev2"]);
}

#[test]
fn a_sync_saves_only_its_range_and_none_that_is_refused() {
    let ways = ["long_write_and_dsync", "write_and_direct_dsync", "write_and_msync", "path_only"];
    assert_tells_apart("", &ways);
}

#[test]
fn a_write_can_overtake_a_sync_of_its_file() {
    let scenario = "
guest: {programs: [./group_commit]}
volumes: {data: {fs: posix, ordered_appends: true}}
target: {command: {setup: touch /data/log, dump: grep -a ' v$' /data/log || true}}
workload: {script: {run: group_commit $BUG}}
crash: {states: 60, write_after: false}";
    let here = TestFolder::new();
    here.write("group_commit.c", include_str!("programs/group_commit.c"));
    here.write("log.yaml", scenario).shell("gcc -pthread -o group_commit group_commit.c");
    here.run(&["log.yaml"]).exits(0);
    here.run(&["log.yaml", "--set=env.BUG=yes", "--shrink=0s"]).exits(1).says("lost-ack");
}

#[test]
fn a_mode_can_be_lost_and_a_crash_can_come_after_it() {
    let watched = Watched::new("echo k > key; chmod 600 key; echo 1 > n");
    let flags = ["--durable", "--dump=stat -c %a key"];
    for sync in ["true", "sync --data key"] {
        let ran = watched.check(&flags, &format!("chmod 400 key; {sync}"));
        assert_finds(&ran.says("chmod  "), "power-cut", "not-synced", "key");
    }
    watched.check(&flags, "chmod 400 key; sync key").exits(0);
    let window = "chmod 644 key; chmod 600 key; sync key; echo 2 > t; sync t; mv t n";
    let ran = watched.check(&["--verify=cat n; [ $(stat -c %a key) = 600 ]"], window);
    assert_finds(&ran.says("key to 644"), "kill", "not-atomic", "key");
}

#[test]
fn durable_covers_modes_and_a_set_time_tells_states_apart() {
    let watched = Watched::new("echo k > key");
    let ran = watched.check(&["--durable"], "chmod 600 key").says("key with mode 644");
    assert_finds(&ran, "power-cut", "not-synced", "key");
    watched.around.crashfarm(&["replay", "out"]).says("REPRODUCED");
    watched.check(&["--durable"], "chmod 600 key; sync key").exits(0);
    let is_stamped = "--verify=grep k key || [ $(stat -c %Y key) = 7 ]";
    let replace = |sync| {
        watched
            .check(&[is_stamped], &format!("echo n > t; sync t; touch -d @7 t; {sync}; mv t key"))
    };
    assert_finds(&replace("true"), "power-cut", "not-synced", "key");
    replace("sync t").exits(0);
}

/// Runs Python between the write of a new file `t`, which it has as `t`, and its rename to `conf`.
fn replace_after(text: &str, flags: &[&str]) -> Option<i32> {
    let program = format!(
        "import ctypes, mmap, os\nt = os.open('t', os.O_RDWR | os.O_CREAT)\n\
         os.write(t, b'new')\n{text}\nos.rename('t', 'conf')"
    );
    let command = ["/usr/bin/python3", "-Sc", &program];
    Watched::new("echo old > conf").check_by(Command::new("env"), flags, &command).code
}

#[test]
fn a_sync_that_linux_refuses_or_skips_saves_nothing() {
    let msync = "m = mmap.mmap(os.open('t', os.HOW), 0, prot=mmap.PROT_READ)\n\
                 a = next(int(it.split('-')[0], 16) for it in open('/proc/self/maps') if it.endswith('/t\\n'))\n\
                 ctypes.CDLL(None).msync(ctypes.c_void_p(a), 3, 4)";
    let syncfs = "ctypes.CDLL(None).syncfs(os.open('.', os.HOW))";
    for (text, right, wrong) in [(msync, "O_RDWR", "O_RDONLY"), (syncfs, "O_RDONLY", "O_PATH")] {
        let codes = [right, wrong].map(|how| replace_after(&text.replace("HOW", how), &[]));
        assert_eq!(codes, [Some(0), Some(1)], "{text}");
    }
}

#[test]
fn o_sync_saves_a_mode_and_o_dsync_does_not() {
    let has_mode = ["--verify=grep old conf || [ $(stat -c %a conf) = 604 ]"];
    let codes = ["O_SYNC", "O_DSYNC"].map(|flag| {
        let text =
            format!("os.fchmod(t, 0o604); os.write(os.open('t', os.O_RDWR | os.{flag}), b'N')");
        replace_after(&text, &has_mode)
    });
    assert_eq!(codes, [Some(0), Some(1)]);
}

#[test]
fn a_fix_is_tested_though_a_later_write_of_the_file_is_synced() {
    let text = "echo new > t; echo x | dd of=t bs=1 seek=8192 count=1 oflag=dsync; mv t conf";
    Watched::new("echo old > conf").check(&[], text).exits(1).says("With that, none of");
}

#[test]
fn a_write_that_the_kernel_splits_is_one_call_with_one_time() {
    let text = "os.pwrite(t, b'x' * 9000, 4100); os.fchmod(t, 0o600); os.fsync(t)";
    assert_eq!(replace_after(text, &[]), Some(0));
}

#[test]
fn two_writes_stay_two_though_they_meet_at_the_end_of_a_block() {
    let append =
        "python3 -Sc 'import os; [os.write(1, it) for it in (b\"key=\", b\"value\")]' >> log";
    let watched = Watched::new("head -c 4092 /dev/zero > log");
    assert_finds(&watched.check(&[], append), "kill", "not-atomic", "log");
}

#[test]
fn a_mapping_of_a_later_file_does_not_turn_a_kill_into_a_power_cut() {
    let watched = Watched::new("sqlite3 db 'pragma journal_mode=wal; create table t(k)' > conf");
    let ran =
        watched.check(&["--ignore=db*"], "echo new > conf; sqlite3 db 'insert into t values(1)'");
    assert_finds(&ran, "kill", "not-atomic", "conf");
}

#[test]
fn asynchronous_writes() {
    assert_tells_apart("", &["io_uring", "aio"]);
}

#[test]
fn files_with_no_name_or_with_several() {
    assert_tells_apart("", &["tmpfile", "hard_link", "exchange"]);
}

#[test]
fn writes_that_the_kernel_makes() {
    assert_tells_apart("", &["fallocate", "copy_file_range", "sendfile"]);
}

#[test]
fn syncs_of_a_whole_filesystem() {
    assert_tells_apart("", &["sync", "syncfs"]);
}

#[test]
fn a_punched_hole_is_a_write() {
    let (watched, flags) = (Watched::new(TWO_FILES), ["--durable"]);
    // The command `fallocate` would sync by itself.
    let punch = "python3 -Sc 'import ctypes, os; os._exit(ctypes.CDLL(None).fallocate(0, 3, 0, 512))' <> db";
    watched.check(&flags, &format!("{punch}; cmp -n 512 db /dev/zero; sync db")).exits(0);
    assert_finds(&watched.check(&flags, punch), "power-cut", "not-synced", "db");
}

#[test]
fn the_blamed_call_has_its_function_and_line() {
    let line = 1 + WAYS_C.lines().position(|it| it.starts_with("static void put(")).unwrap();
    let blame = |gcc_flags| {
        let command = ["../ways", "thread", "wrong"];
        with_ways(gcc_flags).check_by(Command::new("env"), &["--durable"], &command).exits(1)
    };
    for gcc_flags in ["-g", "-g -O2", "-g -O2 -static"] {
        blame(gcc_flags).says("by ways, in put at ").says(&format!("ways.c:{line}"));
    }
    blame("").says("by ways, in put, called from put_db.");
    blame("-s").says("by ways.");
}

#[test]
fn a_call_that_is_not_recorded_fails() {
    let ran = Watched::new(TWO_FILES).check(&[], "cp --reflink=always new db");
    ran.exits(3).says("failed to clone");
}

#[test]
fn a_write_tears_within_a_block_and_a_lost_tail_reads_as_zeroes() {
    let watched =
        Watched::new("yes old | head -c 4096 > page; yes new | head -c 4096 > new; echo a > log");
    let ran =
        watched.check(&[], "dd if=new of=page bs=4096 conv=notrunc,fsync").says("lost in part");
    assert_finds(&ran, "power-cut", "not-atomic", "page");
    let has_no_zeroes = r"--verify=[ $(tr -cd '\0' < log | wc -c) = 0 ]";
    let ran = watched.check(&[has_no_zeroes], "echo b >> log; sync log").says("reads as zeroes");
    assert_finds(&ran, "power-cut", "not-atomic", "log");
}

#[test]
fn a_sync_of_only_the_new_folder_can_leave_the_old_name_too() {
    let watched = Watched::new("mkdir new done; echo job > new/1");
    let check = |syncs| watched.check(&["--durable"], &format!("mv new/1 done/1; sync {syncs}"));
    let ran = check("done").says("the old name stays").says("fsync the folders done and new");
    assert_finds(&ran, "power-cut", "name-not-synced", "done/1");
    check("done new").exits(0);
}

#[test]
fn a_store_comes_before_the_call_that_follows_it() {
    let scenario = r#"
guest: {rootfs: host}
volumes: {data: {fs: posix}}
env: {FIRST: store, THEN: count}
target:
  command:
    setup: head -c 4096 /dev/zero > /data/heap; touch /data/count
    dump: head -c $((8 * $(wc -c < /data/count))) /data/heap | tr '\0' '?'
workload:
  script:
    run: |
      exec /usr/bin/python3 -uSc '
      import mmap, os
      heap, counter = mmap.mmap(os.open("/data/heap", os.O_RDWR), 0), open("/data/count", "ab", 0)
      store, count = lambda: heap.write(b"k%d v%03d\n" % (n, n)), lambda: counter.write(b".")
      for n in range(6):
          print("@try k%d v%03d" % (n, n))
          [globals()[os.environ[it]]() for it in ("FIRST", "THEN")]
          print("@ack")'
crash: {unflushed: keep, write_after: false}"#;
    let here = TestFolder::new();
    for machine in ["--machine=sandbox", "--machine=vm"] {
        here.write("heap.yaml", scenario).run(&["heap.yaml", machine]).exits(0);
    }
    let ran = here.run(&["heap.yaml", "--set=env={FIRST: count, THEN: store}"]);
    assert_finds(&ran, "kill", "not-atomic", "/data/count");
}

#[test]
fn extended_attributes_are_kept_and_lost_as_modes_are() {
    let python = |text: &str| format!("/usr/bin/python3 -Sc 'import os; {text}'");
    let set = |value| python(&format!("os.setxattr(\"db\", \"user.sum\", b\"{value}\")"));
    let watched = Watched::new(&format!("touch db; {}", set("old")));
    let show = python("print(os.listxattr(\"db\"), os.getxattr(\"db\", \"user.sum\"))");
    let flags = ["--durable", &format!("--dump={show}")];
    watched.check(&flags, &format!("{}; sync db", set("new"))).exits(0);
    let ran = watched.check(&flags, &format!("{}; sync --data db", set("new")));
    assert_finds(&ran.says("setxattr"), "power-cut", "not-synced", "db");
    watched.around.crashfarm(&["replay", "out/findings/check-posix-1"]).says("b'old'");
}

#[test]
fn a_full_disk_may_show_only_at_the_close_or_the_sync() {
    let watched = Watched::new("echo old > conf");
    watched.check(&["--disk-full"], "seq 9000 > t; sync; mv t conf").exits(0);
    // The shell heeds the write of its own `echo`, and not the close.
    watched.check(&["--disk-full"], "echo new > t; sync t; mv t conf").exits(0);
    let ran = watched.check(&["--disk-full"], "echo new > t; sync; mv t conf").says("close");
    assert_finds(&ran, "fault", "error-ignored", "conf");
}

#[test]
fn a_failed_write_may_show_at_the_close() {
    let scenario = "
guest: {rootfs: host}
volumes: {data: {fs: posix, delayed_errors: true}}
target: {command: {dump: 'cat /data/k* 2> /dev/null || true'}}
workload:
  requests:
    run: while read key value; do $ECHO $key $value > /data/t && sync && mv /data/t /data/$key && sync && echo ok || echo no; rm -f /data/t; done
    send: '{key} {value}'
    ack: ok
    fail: 'no'
    ops: 12
    value_size: 16
faults: [io_error]
crash: {states: 30, write_after: false}";
    let here = TestFolder::new();
    here.write("close.yaml", scenario).run(&["close.yaml", "--set=env.ECHO=/bin/echo"]).exits(0);
    here.run(&["close.yaml", "--set=env.ECHO=echo"]).exits(1).says("close");
}

#[test]
fn a_recording_that_the_host_cannot_hold_is_inconclusive() {
    let small_cache = r#"mkdir cache; mount -t tmpfs -o size=64m none cache
                         CRASHFARM_CACHE="$PWD/cache" exec "$@""#;
    let command = ["sh", "-c", "head -c 80M /dev/zero > db; true"];
    let ran = Watched::new(TWO_FILES).check_by(in_mount_namespace(small_cache), &[], &command);
    ran.exits(3).says("recording the volumes in").says("No space left");
}
