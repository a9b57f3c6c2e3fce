//! Whatever dies in mid-run, the verdicts are true or the exit code is 3, and the run resumes.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use rustix::process::{Signal, kill_process};

use super::background::{Background, eventually, is_running};
use super::{crashfarm, prepared_for_guests, runs, summary, words};
use crate::folder::TestFolder;

#[test]
fn a_signal_to_the_controller_leaves_no_guest_and_loses_no_result() {
    let here = prepared_for_guests();
    let (work, out) = ("run good.yaml --jobs 1 --seeds 5", here.path().join("out"));
    let start = |more| Background::start(here.command(&words(&format!("{work} --out out {more}"))));
    let mut first_entry = None;
    for (signal, more, cue, code) in [
        (Signal::KILL, "--seed 1", "(seed 2): recording", None),
        (Signal::INT, "--resume", "recording", Some(3)),
        (Signal::TERM, "--resume", "checking", Some(3)),
    ] {
        let mut background = start(more);
        background.await_line(cue);
        let guests = background.await_guests();
        background.signal(signal);
        let ran = background.finish(&out);
        assert_eq!(ran.code, code, "{}", ran.said);
        eventually("the guests end", || (!guests.iter().copied().any(is_running)).then_some(()));
        assert_eq!(summary(&out)["finished"], false);
        assert!(fs::read_to_string(out.join("junit.xml")).unwrap().contains("<error"));
        assert_eq!(ran.entries()[0], *first_entry.get_or_insert(ran.entries()[0].clone()));
    }

    let run = |line: &str| crashfarm(&here, line, "out");
    run(work).exits(2).says("already holds results");
    run(&format!("{work} --resume --seed 2")).exits(2).says("--seed 1, not --seed 2");
    run(&format!("{work} --resume --set crash.states=9")).exits(2).says("another `good`");
    run(&format!("{work} --resume bad.yaml")).exits(2).says("not the scenarios good, bad");
    run("run good.yaml --resume").exits(2).says("--seeds 5, not --seeds 1");

    let mut background = start("--resume");
    background.await_line("recording");
    run(&format!("{work} --resume")).exits(2).says("another crashfarm is writing");
    let ran = background.finish(&out).exits(0);
    assert_eq!(runs(&ran), [1, 2, 3, 4, 5].map(|seed| format!("good {seed} pass")));
    assert_eq!(Some(&ran.entries()[0]), first_entry.as_ref());
    assert_eq!(summary(&out)["finished"], true);
}

#[test]
fn under_nohup_a_hangup_changes_nothing() {
    let here = prepared_for_guests();
    let mut command = Command::new("nohup");
    command.arg(env!("CARGO_BIN_EXE_crashfarm")).args(words("run good.yaml --jobs 1 --out out"));
    command.current_dir(here.path()).stdin(Stdio::null());
    let mut background = Background::start(command);
    background.await_line("recording");
    background.signal(Signal::HUP);
    background.finish(&here.path().join("out")).exits(0).says("PASS good");
}

#[test]
#[ignore = "slow: `make test-slow` runs it"]
fn a_plan_of_a_million_states_does_not_hold_up_the_first_or_a_signal() {
    let here = prepared_for_guests();
    let line = "run minidb-safe --jobs 1 --set crash.states=1000000 --set crash.background=quiet \
                --set workload.bank.ops=100 --out out";
    let mut background = Background::start(here.command(&words(line)));
    background.await_line("checking up to 1000000 crash states");
    background.signal(Signal::TERM);
    background.finish(&here.path().join("out")).exits(3).says("cut short");
}

#[test]
#[ignore = "slow: `make test-slow` runs it"]
fn a_finding_that_does_not_fit_leaves_the_disk_to_the_rest_of_the_night() {
    let here = prepared_for_guests();
    let disk = SmallDisk::mount(&here, "1m");
    let work = "run bad.yaml good.yaml --jobs 2 --seed 1 --seeds 2 --fail-fast --out disk/out";
    let out = disk.path.join("out");
    let ran = Background::start(disk.command(work)).finish(&out);
    let ran = ran.exits(3).says("of bad (seed 2) was not stored");
    assert_eq!(runs(&ran), ["bad 1 violation", "bad 2 violation", "good 1 pass", "good 2 pass"]);
    assert_eq!(summary(&out)["finished"], true);
}

#[test]
#[ignore = "slow: `make test-slow` runs it"]
fn a_dead_guest_is_replaced_and_many_make_no_pass() {
    let here = prepared_for_guests();
    let work = "run good.yaml --jobs 1 --seed 1 --seeds 2";
    let mut background = Background::start(here.command(&words(&format!("{work} --out out"))));
    background.await_line("(seed 1): checking");
    kill_process(background.await_guests()[0], Signal::KILL).unwrap();
    background.await_line("(seed 2): preparing");
    eventually("the run gives up", || {
        background.guests().into_iter().for_each(|guest| _ = kill_process(guest, Signal::KILL));
        background.has_ended().then_some(())
    });
    let ran = background.finish(&here.path().join("out")).exits(3);
    assert_eq!(runs(&ran), ["good 1 pass", "good 2 inconclusive"]);
    assert_eq!(ran.entries()[0]["states_checked"], 6);

    let ran = crashfarm(&here, &format!("{work} --resume"), "out").exits(0);
    assert_eq!(runs(&ran), ["good 1 pass", "good 2 pass"]);
    assert!(ran.entries()[1]["retries"].as_u64().unwrap() > 0, "the trouble is still counted");
}

#[test]
#[ignore = "slow: `make test-slow` runs it"]
fn a_full_results_disk_is_exit_3_until_there_is_room() {
    let here = prepared_for_guests();
    here.write("also.yaml", "extends: good.yaml");
    let disk = SmallDisk::mount(&here, "96m");
    let (out, ballast) = (disk.path.join("out"), disk.path.join("ballast"));
    let work = "run good.yaml also.yaml bad.yaml --jobs 1 --seed 1 --out disk/out --resume";

    let mut background = Background::start(disk.command(work));
    background.await_line("also (seed 1): preparing");
    let mut file = File::create(&ballast).unwrap();
    // Replacing a file frees the old one's space, so this goes on until the run has given up.
    eventually("the run gives up", || {
        let filled = io::copy(&mut io::repeat(1), &mut file);
        assert_eq!(filled.unwrap_err().kind(), io::ErrorKind::StorageFull);
        background.has_ended().then_some(())
    });
    let ran = background.finish(&out).exits(3).says("No space left");
    assert_eq!(runs(&ran)[0], "good 1 pass");
    assert_eq!(summary(&out)["finished"], false);

    // Room for the reports, but not for a finding with its guest.
    file.set_len(file.metadata().unwrap().len() - (2 << 20)).unwrap();
    let ran = Background::start(disk.command(work)).finish(&out);
    let ran = ran.exits(3).says("of bad (seed 1) was not stored");
    assert_eq!(runs(&ran), ["good 1 pass", "also 1 pass", "bad 1 violation"]);

    file.set_len(0).unwrap();
    let ran = Background::start(disk.command(work)).finish(&out).exits(0);
    let finding = ran.entries()[2]["findings"][0]["path"].clone();
    assert!(out.join(finding.as_str().unwrap()).join("finding.json").is_file());
}

/// A tmpfs on the folder's `disk`, in namespaces that last as long as their holder.
struct SmallDisk {
    holder: Child,
    /// Where it is seen from outside.
    path: PathBuf,
}

impl SmallDisk {
    fn mount(here: &TestFolder, size: &str) -> SmallDisk {
        let script = "mkdir disk && mount -t tmpfs -o size=$0 tmpfs disk && echo mounted && cat";
        let mut holder = Command::new("unshare");
        holder.args(["-Urm", "sh", "-c", script, size]).current_dir(here.path());
        let mut holder = holder.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let said = BufReader::new(holder.stdout.take().unwrap()).lines().next();
        let cure = "sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0";
        assert!(said.is_some(), "this test needs user namespaces; on Ubuntu, run `{cure}`");
        SmallDisk { path: format!("/proc/{}/cwd/disk", holder.id()).into(), holder }
    }

    fn command(&self, line: &str) -> Command {
        let mut command = Command::new("nsenter");
        command.args(["--user", "--mount", "--wd", "--preserve-credentials", "--target"]);
        command.arg(self.holder.id().to_string());
        command.arg(env!("CARGO_BIN_EXE_crashfarm")).args(words(line));
        command
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        // This closes the holder's input, which ends it.
        let _ = self.holder.wait();
    }
}
