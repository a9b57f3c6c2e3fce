//! `crashfarm check`, on everyday commands whose right verdict is known.

use std::fs;
use std::process::Command;

use crate::folder::{Ran, TestFolder};
use crate::posix::assert_finds;
use crate::sandbox::{OpenFolder, User, WITHOUT_FUSE, finish, in_mount_namespace};

const CONF: &str = "echo old > conf";
const SED: &str = "sed -i s/old/new/ conf";

/// A folder `work` that no check may change, and room beside it for programs and results.
pub struct Watched {
    pub around: TestFolder,
}

impl Watched {
    pub fn new(setup: &str) -> Watched {
        let around = TestFolder::new();
        around.shell(&format!("mkdir work; cd work; {setup}"));
        Watched { around }
    }

    /// Checks some shell text.
    pub fn check(&self, flags: &[&str], text: &str) -> Ran {
        self.check_by(Command::new("env"), flags, &["sh", "-ec", text])
    }

    /// `wrapper` runs the command line that is appended to it.
    pub fn check_by(&self, mut wrapper: Command, flags: &[&str], command: &[&str]) -> Ran {
        let (before, here) = (self.listing(), self.around.path());
        let _ = fs::remove_dir_all(here.join("out"));
        wrapper.args(["env", "-C", "work", env!("CARGO_BIN_EXE_crashfarm")]);
        wrapper.args(["check", "--seed=1", "--out=../out"]).args(flags).arg("--").args(command);
        let ran = finish(wrapper.current_dir(here), here);
        assert_eq!(self.listing(), before, "the folder has changed\n{}", ran.said);
        ran
    }

    /// Any change to a file or a folder moves its status time.
    fn listing(&self) -> Vec<u8> {
        let mut find = Command::new("find");
        find.arg(self.around.path().join("work")).args(["-printf", "%P %i %s %C@\n"]);
        find.output().unwrap().stdout
    }
}

#[test]
fn a_redirection_needs_only_a_kill() {
    let watched = Watched::new(CONF);
    let ran = watched.check(&[], "echo new > conf").says("a kill can leave conf empty");
    assert_finds(&ran, "kill", "not-atomic", "conf");
}

#[test]
fn sed_needs_a_power_cut() {
    let watched = Watched::new(CONF);
    let ran = watched.check(&[], SED).says("UNSAFE: a power cut can leave conf empty");
    assert_finds(&ran, "power-cut", "not-synced", "conf");
    assert_eq!(ran.entry("posix")["machine"], "sandbox");
}

#[test]
fn a_file_that_is_moved_aside_counts_only_with_atomic_and_is_blamed_by_its_own_name() {
    let (watched, aside) = (Watched::new(CONF), "echo new > t; sync t; mv conf backup; mv t conf");
    watched.check(&[], aside).exits(0).says("conf missing, with its old content in backup");
    assert_finds(&watched.check(&["--atomic"], aside), "kill", "not-atomic", "conf");
}

#[test]
fn one_flaw_in_many_files_is_one_finding_and_two_flaws_are_two() {
    let watched =
        Watched::new("for name in a b c d e f g h i j k l m n; do echo old > $name; done");
    let findings = |text: &str, says: &str| {
        let ran = watched.check(&[], text).exits(1).says(says);
        ran.entries()[0]["findings"].as_array().unwrap().len()
    };
    assert_eq!(findings("sed -i s/old/new/ ?", "and do the same at 13 other calls, for "), 1);
    assert_eq!(
        findings("for name in ?; do echo new > $name; done", "Other files fare the same"),
        1
    );
    assert_eq!(findings("sed -i s/old/new/ a b; echo new > c", "is written in place"), 2);
}

#[test]
fn a_replacement_is_durable_only_once_its_folder_is_synced() {
    let (watched, replace) = (Watched::new(CONF), "echo new > t; sync t; mv t conf");
    watched.check(&[], replace).exits(0).says("SAFE").says("every crash state");
    assert_finds(&watched.check(&["--durable"], replace), "power-cut", "name-not-synced", "conf");
    watched.check(&["--durable"], &format!("{replace}; sync .")).exits(0);
    watched.check(&["--durable"], "echo new > t; sync; mv t conf; sync -f .").exits(0);
}

#[test]
fn a_file_may_go_only_once_its_successor_is_safe() {
    let watched = Watched::new("seq 9000 > conf; echo 1 > other");
    watched.check(&[], "tar -cf conf.tar conf; rm conf").exits(1).says("conf missing");
    watched.check(&[], "tar -cf conf.tar conf; sync conf.tar .; rm conf").exits(0);
    watched.check(&[], "mv conf conf.1; mv other other.1").exits(0);
}

#[test]
fn a_new_file_counts_only_with_atomic() {
    let watched = Watched::new("seq 9000 > a");
    watched
        .check(&[], "cp a copy")
        .exits(0)
        .says("not judged: whether each new file is absent or whole (copy)");
    assert_finds(&watched.check(&["--atomic"], "cp a copy"), "kill", "not-atomic", "copy");
}

#[test]
fn a_new_folder_counts_only_with_durable() {
    let watched = Watched::new(CONF);
    watched.check(&["--atomic"], "mkdir -p a/b").exits(0);
    watched.check(&["--durable"], "mkdir -p a/b; sync .").exits(1).says("a/b missing");
    watched.check(&["--durable"], "mkdir -p a/b; sync . a").exits(0);
}

#[test]
fn ignored_files_do_not_count() {
    let watched = Watched::new("mkdir logs; echo old | tee conf > logs/a.log");
    let command = "echo new > logs/a.log; echo new > t; sync t; mv t conf";
    watched.check(&[], command).exits(1).says("logs/a.log");
    for glob in ["*.log", "logs", "./logs/"] {
        watched.check(&["--ignore", glob], command).exits(0);
    }
}

#[test]
fn a_program_that_recovers_is_judged_by_its_own_commands() {
    let watched = Watched::new("sqlite3 db 'create table t(k)'");
    let (insert, dump) = ("sqlite3 db 'insert into t values(1)'", "--dump=sqlite3 db .dump");
    watched.check(&[], insert).exits(1).says("db-journal lies beside it");
    watched.check(&[dump], insert).exits(0);
    let undone = watched.check(&[dump, "--durable"], insert);
    assert_finds(&undone, "power-cut", "name-not-synced", "db-journal");

    let verify = "--verify=test $(sqlite3 db 'pragma integrity_check') = ok";
    watched.check(&[verify], insert).exits(0);
    Watched::new(CONF).check(&["--verify=test -s conf"], SED).exits(1).says("--verify");
}

#[test]
fn a_full_disk_shows_an_error_that_is_ignored() {
    let (watched, careless) = (Watched::new(CONF), "seq 9000 > t || true; sync t; mv t conf");
    watched.check(&[], careless).exits(0);
    assert_finds(&watched.check(&["--disk-full"], careless), "fault", "error-ignored", "conf");
    watched.check(&["--disk-full"], "seq 9000 > t; sync t; mv t conf").exits(0);
}

#[test]
fn odd_names_are_judged_as_any_other() {
    let names = r#"set -- 'a b' é "$(printf 'x\ny')" "$(printf '\376')" "$(printf '\377')""#;
    let watched = Watched::new(&format!(r#"{names}; for f; do echo old > "$f"; done"#));
    let replace = format!(r#"{names}; for f; do echo new > t; sync t; mv t "$f"; done"#);
    watched.check(&[], &replace).exits(0);
    // Two names that are not text must not pass for one.
    for (name, shown) in [("$4", r"\xfe empty"), ("$5", r"\xff empty")] {
        let ran = watched.check(&[], &format!(r#"{names}; echo new > "{name}""#));
        assert!(!ran.exits(1).says(shown).said.contains("beside it"), "an equal file is no backup");
    }
}

#[test]
fn a_check_that_could_not_fail_is_inconclusive() {
    let watched = Watched::new(CONF);
    watched.check(&[], "cat conf").exits(3).says("changed nothing");
    watched.check(&[], "echo new > ../elsewhere").exits(3).says("`--dir` names another folder");
    assert!(!watched.around.path().join("elsewhere").exists());
    watched.check(&[], "echo new > conf; echo oh no >&2; exit 7").exits(3).says("oh no");
    watched.check(&["--dump=cat /proc/sys/kernel/random/uuid"], SED).exits(3).says("each time");
    watched.check(&["--verify=false"], SED).exits(3).says("before the command");
}

#[test]
fn a_check_that_has_judged_nothing_is_inconclusive() {
    let watched = Watched::new("echo old | tee conf > other");
    watched.check(&["--ignore=conf"], SED).exits(3).says("changed nothing that is judged");
    watched.check(&["--dump=cat other"], SED).exits(3).says("--dump never looked at");
    watched.check(&["--verify=true"], SED).exits(3).says("--verify never looked at");
}

#[test]
fn a_file_that_was_read_may_go_only_once_what_follows_is_safe() {
    let watched = Watched::new("seq 3000 > log; seq 10 > all; echo 1 > lock");
    watched.check(&[], "cp log log.1; : > log").exits(1).says("log empty");
    watched.check(&[], "cp log log.1; sync log.1 .; : > log").exits(0);
    let merge = "cat all log > t; sync t; mv t all";
    watched.check(&[], &format!("{merge}; rm log")).exits(1).says("log missing");
    watched.check(&[], &format!("rm lock; {merge}; sync .; rm log")).exits(0);
    let undo = "cp all undo; sync undo .; echo new > t; sync t; mv t all; sync .; rm undo";
    watched.check(&["--durable"], undo).exits(1).says("undo still there");
}

#[test]
fn files_that_are_replaced_in_turn_each_wait_only_for_their_own_successor() {
    let watched = Watched::new("seq 3000 > a; seq 4000 > b");
    watched.check(&[], "gzip --synchronous a b").exits(0);
    watched.check(&[], "gzip a; gzip --synchronous b").exits(1).says("a missing and a.gz");
    watched.check(&[], "gzip --synchronous a; gzip b").exits(1).says("b missing and b.gz");
    let merge =
        r#"x=$(cat a); mkdir out; : > out/lock; rm a; { echo "$x"; cat b; } > out/all; sync; rm b"#;
    watched.check(&[], merge).exits(1).says("a missing");
}

#[test]
fn a_compaction_whose_dump_never_changes_is_judged() {
    let watched = Watched::new(CONF);
    watched.check(&["--dump=cat conf"], "cp conf t; sync t; mv t conf").exits(0);
    watched.check(&[], "cp conf t; sync t; mv t conf").exits(0);
    watched.check(&["--dump=cat conf"], "cp conf t; mv t conf").exits(1);
}

#[test]
fn no_vote_decides_whether_a_file_with_a_time_in_it_is_whole() {
    let (watched, flags) = (Watched::new(CONF), ["--disk-full"]);
    let stamped = "{ date +%N; seq 9000; }";
    let padded =
        format!("truncate -s 65536 t; {stamped} | dd of=t bs=64k iflag=fullblock conv=notrunc");
    watched.check(&flags, &format!("{padded} || true; sync t; mv t conf")).exits(1);
    watched.check(&flags, "date +%N > u || true; cat u > t; sync t; mv t conf; rm u").exits(1);
    watched.check(&flags, &format!("{stamped} > t; sync t; mv t conf; seq 9000 > more")).exits(0);
    let dump = ["--disk-full", "--dump=cat conf"];
    watched
        .check(&dump, "date +%N > t; seq 9000 >> t || true; sync t; mv t conf")
        .exits(3)
        .says("--verify");
}

#[test]
fn input_children_and_links_are_not_overlooked() {
    let watched =
        Watched::new("echo old | tee conf > ../dotfile; ln -s ../dotfile link; echo 1 > n");
    let mut piped = Command::new("sh");
    piped.args(["-c", r#"seq 90000 | "$@""#, "sh"]);
    let counted = ["sh", "-c", "[ $(tee conf | wc -l) = 90000 ]"];
    watched.check_by(piped, &[], &counted).exits(1).says("conf empty");

    let safe = "echo 2 > t; sync t; mv t n";
    let late =
        format!("{safe}; (while kill -0 $$; do :; done; echo new > conf) > /dev/null 2>&1 &");
    watched.check(&[], &late).exits(1).says("conf empty");
    watched
        .check(&["--timeout=1s"], &format!("{safe}; sleep 600 &"))
        .exits(3)
        .says("left sleep running");
    watched.check(&[], &format!("{safe}; echo new > link")).exits(3).says("through the link link");
    watched.check(&[], &format!("{safe}; echo new > ../dotfile")).exits(0).says("/dotfile outside");
    watched.check(&[], "mv conf ../moved").exits(3).says("reads and removes conf");
}

#[test]
fn an_error_that_the_dump_prints_only_after_a_crash_counts() {
    let (watched, append) = (Watched::new("echo a=1 > db"), "printf b= >> db; echo 2 >> db");
    let dump = "--dump=echo run $$ >&2; grep -a '^.=.$' db";
    watched.check(&[dump], append).exits(0);
    let complains = format!("{dump}; ! grep -aqv '^.=.$' db || echo db is odd >&2");
    watched.check(&[&complains], append).exits(1).says("| db is odd");
}

#[test]
fn a_fix_names_every_place_in_which_it_was_tried() {
    let watched = Watched::new("echo old | tee conf1 > conf2");
    let ran = watched.check(&[], "sed -i s/old/new/ conf1; perl -i -pe s/old/new/ conf2").exits(1);
    assert_eq!(
        ran.says("made by sed").says("made by perl").entries()[0]["findings"]
            .as_array()
            .unwrap()
            .len(),
        2
    );
    watched
        .check(&[], "sed -i s/old/new/ conf?")
        .exits(1)
        .says("do the same at 1 other call, for conf");
}

#[test]
fn a_name_cannot_start_a_line() {
    let ran =
        Watched::new("echo old > 'x\nSAFE: fine'").check(&[], "sed -i s/old/new/ x*").exits(1);
    assert!(!ran.said.contains("\nSAFE"), "{}", ran.said);
}

#[test]
fn results_merge_and_a_log_that_grows_meanwhile_loses_no_finding() {
    let around = TestFolder::new();
    around.shell("mkdir work; cd work; echo old > conf; echo 0 > app.log");
    let mut growing = Command::new("sh");
    growing.args([
        "-c",
        r#"while echo 1 >> app.log; do :; done & "$@"; code=$?; kill $!; exit $code"#,
        "sh",
    ]);
    growing.arg(env!("CARGO_BIN_EXE_crashfarm")).current_dir(around.path().join("work"));
    growing
        .args(["check", "--out=../out", "--durable", "--verify=test -s conf"])
        .args(SED.split(' '));
    finish(&mut growing, around.path()).exits(1).says("\nFinding: ");
    around.crashfarm(&["merge", "out", "--out=merged"]).exits(1);
    around
        .crashfarm(&["merge", "out", "--out=gated", "--baseline=merged", "--fail-on=new"])
        .exits(0);
}

#[test]
fn a_command_that_never_ends_is_stopped() {
    let watched = Watched::new(CONF);
    for endless in ["sleep 600", "while :; do echo more > conf; done"] {
        let ran = watched.check(&["--timeout=300ms"], endless).exits(3);
        ran.says("did not end within 300ms").says("raise --timeout");
    }
}

#[test]
fn wrong_arguments_are_refused_with_their_cure() {
    let watched = Watched::new(CONF);
    let refuses = |flags: &[&str], command: &str, cure: &str| {
        watched.check_by(Command::new("env"), flags, &[command]).exits(2).says(cure);
    };
    refuses(&[], "no-such-program", "`no-such-program` was not found; check its spelling");
    refuses(&[], "./no-such-program", "was not found");
    refuses(&[], SED, "use sh -c");
    refuses(&["--dir=nowhere"], "true", "cannot read nowhere");
    refuses(&["--dir=conf"], "true", "is not a folder");
    refuses(&["--dir=/"], "true", "too large");
    refuses(&["--ignore=a["], "true", "--ignore");
    refuses(&["--fs=xfs", "--disk-full"], "true", "only on posix");
    refuses(&["--fs=zfs"], "true", "btrfs");
    refuses(&["--timeout=0s"], "true", "more than 0s");
    refuses(&["--atomic", "--dump=ls"], "true", "cannot be used with");
}

#[test]
fn a_folder_that_is_too_large_is_refused() {
    let ran = Watched::new("truncate -s 5G huge").check(&[], "rm huge").exits(2);
    ran.says("the limit is 200000 files and 4 GiB").says("name a smaller folder");
}

#[test]
fn an_ordinary_user_gets_the_same_verdict_and_no_results_in_the_folder() {
    let folder = OpenFolder::new();
    let work = folder.path().join("work");
    let mut command = OpenFolder::as_user(User::Ordinary);
    let script = format!("mkdir work; cd work; {CONF}; exec ../crashfarm check -- {SED}");
    command.args(["sh", "-ec", &script]).env("CRASHFARM_CACHE", folder.path().join("cache"));
    let ran = finish(command.current_dir(folder.path()), folder.path()).exits(1);
    assert!(!ran.says("conf empty").says("cache/checks").said.contains("using a guest"));
    assert_eq!(fs::read_dir(&work).unwrap().count(), 1);
    assert_eq!(fs::read_to_string(work.join("conf")).unwrap(), "old\n");
}

#[test]
fn what_the_user_cannot_read_is_refused_to_the_command_and_stops_no_check() {
    let folder = OpenFolder::new();
    let script = format!(
        "mkdir -p work/closed; cd work; {CONF}; touch closed/file; chmod 0 closed
         trap 'chmod 700 closed' EXIT; ../crashfarm check -- sh -ec '! ls closed; {SED}'"
    );
    let mut command = OpenFolder::as_user(User::Ordinary);
    command.args(["sh", "-ec", &script]).env("CRASHFARM_CACHE", folder.path().join("cache"));
    finish(command.current_dir(folder.path()), folder.path()).exits(1).says("conf empty");
}

#[test]
fn git_finds_its_repository_above_the_folder() {
    let watched =
        Watched::new(&format!("{CONF}; git init -q ..; git add conf; echo changed > conf"));
    watched.check(&[], "git checkout conf").exits(1).says("conf");
}

#[test]
fn a_folder_outside_the_watched_one_can_be_renamed() {
    let watched =
        Watched::new(&format!("{CONF}; mkdir -p ../old/below; echo new > ../old/below/file"));
    let text = r#"/usr/bin/python3 -Sc 'import os; os.rename("../old/", "../moved")'
                  cp ../moved/below/file t; sync t; [ ! -e ../old ]; mv t conf"#;
    watched.check(&[], text).exits(0);
    assert!(watched.around.path().join("old/below/file").exists());
}

#[test]
fn without_fuse_a_guest_finds_the_same() {
    let (watched, sed) = (Watched::new(CONF), Vec::from_iter(SED.split(' ')));
    let check = |flag| watched.check_by(in_mount_namespace(WITHOUT_FUSE), &[flag], &sed);
    check("--machine=sandbox").exits(3).says("cannot open /dev/fuse").says("modprobe fuse");
    let ran = check("--accel=tcg").says("using a guest");
    assert_finds(&ran, "power-cut", "not-synced", "conf");
    assert_eq!(ran.entry("posix")["machine"], "tcg");
}

#[test]
fn filesystems_stand_side_by_side() {
    // xfs saves a new file's name with its fsync, which fsync(2) does not promise.
    let flags = ["--fs=posix,xfs", "--durable", "--states=6"];
    let watched = Watched::new(CONF);
    let ran = watched.check(&flags, "echo new > fresh; sync fresh");
    assert_finds(&ran, "strict-posix", "name-not-synced", "fresh");
    ran.says("\nposix  UNSAFE").says("\nxfs    SAFE");
}

#[test]
#[ignore = "slow: `make test-slow` runs it"]
fn a_real_filesystem_shows_what_sed_loses() {
    Watched::new(CONF).check(&["--fs=xfs", "--states=6"], SED).exits(1).says("UNSAFE");
}

#[test]
fn a_finding_replays_in_a_guest_once_the_folder_is_gone() {
    let watched = Watched::new(CONF);
    let (ran, around) = (watched.check(&["--dump=cat conf"], SED).exits(1), &watched.around);
    around.crashfarm(&["export", &ran.first_finding(), "sed.finding"]).exits(0);
    around.shell("rm -r work out");
    around.crashfarm(&["replay", "sed.finding", "--machine=vm"]).exits(1).says("REPRODUCED");
    around.crashfarm(&["export", "--raw", "sed.finding", "raw"]).exits(0);
    around.shell("tar -xf raw/data.tar -C raw; test -f raw/conf -a ! -s raw/conf");
}

#[test]
fn the_first_violation_is_told_before_the_verdict_and_can_end_the_check() {
    let (watched, text) = (Watched::new(CONF), "for n in 1 2 3 4 5; do echo new$n > conf; done");
    let states = |flags: &[&str]| {
        let ran = watched.check(flags, text).exits(1).says("(seed 1): found partial: conf ");
        ran.entries()[0]["states_checked"].as_u64()
    };
    assert!(states(&["--jobs=1", "--fail-fast"]) < states(&["--jobs=3"]));
}

#[test]
fn a_large_file_that_is_written_in_small_pieces_gets_a_proof_only_if_it_is_synced() {
    let watched = Watched::new("seq 900000 > conf");
    let rewrite =
        |sync| format!("tr 1 2 < conf | dd of=new obs=300 status=none {sync}; mv new conf");
    watched.check(&[], &rewrite("conv=fsync")).exits(0).says("every crash state of 1 recording");
    let ran = watched.check(&["--fail-fast"], &rewrite(""));
    assert_finds(&ran, "power-cut", "not-synced", "conf");
}

#[test]
fn a_large_file_is_whole_if_it_has_the_right_bytes_wherever_they_come_from() {
    let watched = Watched::new("seq 900000 > conf");
    let in_place = "dd if=conf of=conf bs=1M conv=notrunc status=none; echo new > other";
    watched.check(&[], in_place).exits(0);
    let ran = watched
        .check(&[], "echo x | dd of=conf conv=notrunc; echo y | dd of=conf conv=notrunc seek=9000");
    ran.exits(1).says("UNSAFE: a kill can leave conf");
}

#[test]
fn a_pass_says_that_several_changed_files_were_judged_apart() {
    let watched = Watched::new("echo task > todo; echo older > done");
    let save = "save() { echo $2 > t; sync t; mv t $1; sync .; }; save todo none";
    assert!(!watched.check(&[], save).exits(0).said.contains("fit together"));
    let both = format!("{save}; save done 'older task'");
    watched.check(&[], &both).exits(0).says("not judged: whether done and todo fit together");
    watched.check(&["--verify=grep -q task todo done"], &both).exits(1);
}
