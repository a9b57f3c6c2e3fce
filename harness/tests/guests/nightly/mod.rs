//! Long runs: budgets, shards and baselines, and what is left after something dies.

mod background;
mod mishaps;

use std::fs;
use std::path::Path;

pub use background::{Background, eventually};
use serde_json::{Value, json};

use crate::folder::{Ran, TestFolder};

const GOOD: &str = r#"
target:
  command: {setup: echo 0 > /data/n, dump: 'echo "n $(cat /data/n)"'}
workload:
  script:
    run: |
      for n in 1 2 3; do
        echo "@try n $n"
        echo $n > /data/next && $SYNC && mv /data/next /data/n && $SYNC
        echo @ack
      done
env: {SYNC: sync}
volumes: {data: {fs: posix}}
crash: {states: 6}
"#;

const BAD: &str = "{extends: good.yaml, env: {SYNC: 'true'}, expect: [lost-ack]}";

fn prepared() -> TestFolder {
    let here = TestFolder::new();
    here.write("good.yaml", GOOD).write("bad.yaml", BAD);
    here
}

/// The same scenarios on a real filesystem, in guests.
fn prepared_for_guests() -> TestFolder {
    let here = prepared();
    here.write("good.yaml", &GOOD.replace("fs: posix", "fs: ext4"));
    here
}

fn words(line: &str) -> Vec<&str> {
    line.split_whitespace().collect()
}

/// Runs a command line whose results go to `out`.
pub fn crashfarm(here: &TestFolder, line: &str, out: &str) -> Ran {
    let ran = here.crashfarm(&words(&format!("{line} --out {out}")));
    Ran { out: here.path().join(out), ..ran }
}

fn summary(out: &Path) -> Value {
    serde_json::from_slice(&fs::read(out.join("summary.json")).unwrap()).unwrap()
}

/// Each run as "NAME SEED VERDICT".
fn runs(ran: &Ran) -> Vec<String> {
    let line = |entry: &Value| format!("{} {} {}", entry["name"], entry["seed"], entry["verdict"]);
    ran.entries().iter().map(|entry| line(entry).replace('"', "")).collect()
}

#[test]
fn shards_merge_to_the_whole_and_nothing_less() {
    let here = prepared();
    let run = |line: &str, out: &str| crashfarm(&here, line, out);
    let work = "run good.yaml bad.yaml --jobs 1 --seed 7 --seeds 2";
    let first = run(&format!("{work} --shard 1/2"), "one").exits(0);
    assert_eq!(runs(&first), ["good 7 pass", "bad 7 violation"]);
    run(&format!("{work} --shard 2/2"), "two").exits(0);

    run("merge one", "all").exits(2).says("shards are missing: 2/2");
    run("merge one two one", "all").exits(2).says("shard 1/2 is there twice");
    run("merge one nowhere", "all").exits(2).says("nowhere holds no results");
    run("merge one two", "two").exits(2).says("already holds results");
    for (out, other, complaint) in [
        ("thirds", "--shard 2/3", "--shard 2/3, not --shard 1/2"),
        ("longer", "--shard 2/2 --set crash.states=9", "another `good`"),
    ] {
        run(&format!("{work} {other} --budget 0s"), out).exits(3);
        run(&format!("merge one {out}"), "all").exits(2).says(complaint);
    }
    run(&format!("{work} --shard 1/5"), "none").exits(2).says("4 runs cannot be split");
    run("run good.yaml --shard 1/2", "none").exits(2).says("--seed");

    // Last night, `good` had a finding too.
    let mut earlier = summary(&first.out);
    earlier["scenarios"][0]["findings"] = earlier["scenarios"][1]["findings"].clone();
    earlier["scenarios"][0]["findings"][0]["signature"] = json!("mended");
    fs::create_dir(here.path().join("last")).unwrap();
    here.write("last/summary.json", &earlier.to_string());
    let all = run("merge two one --baseline last", "all").exits(0).says("gone: lost-ack in good");
    assert_eq!(runs(&all), ["good 7 pass", "good 8 pass", "bad 7 violation", "bad 8 violation"]);
    let lost_ack = |entry: &Value| {
        let mut findings = entry["findings"].as_array().unwrap().iter();
        findings.find(|finding| finding["kind"] == "lost-ack").unwrap().clone()
    };
    assert_eq!(lost_ack(&all.entries()[2])["novelty"], "known");
    let fresh =
        run("merge one two --baseline thirds", "fresh").exits(0).says("new: lost-ack in bad");
    assert_eq!(lost_ack(&fresh.entries()[2])["novelty"], "new");

    // A shard that died before its last line.
    let journal = fs::read_to_string(here.path().join("two/journal.jsonl")).unwrap();
    here.write("two/journal.jsonl", journal.trim_end());
    let part = run("merge one two", "part").exits(3).says("shard 2/2 in two is not finished");
    assert_eq!(summary(&part.out)["finished"], false);

    for shard in ["one", "two"] {
        fs::remove_dir_all(here.path().join(shard)).unwrap();
    }
    let last = &all.entries()[3];
    assert!(all.out.join(last["detail"].as_str().unwrap()).is_file());
    let finding = format!("all/{}", lost_ack(last)["path"].as_str().unwrap());
    here.crashfarm(&["replay", &finding]).exits(1);
}

#[test]
fn a_broken_scenario_does_not_take_the_night() {
    let here = prepared();
    here.write("broken.yaml", "{extends: good.yaml, target: {command: {setup: exit 1}}}");
    let line = "run broken.yaml good.yaml --jobs 2 --seed 1 --seeds 4 --budget 1h";
    let ran = crashfarm(&here, &format!("{line} --set crash.states=3"), "out");
    let ran = ran.exits(3).says("broken was set aside");
    let (broken, good): (Vec<_>, Vec<_>) =
        runs(&ran).into_iter().partition(|run| run.contains("broken"));
    assert!(broken.len() >= 3 && broken.iter().all(|run| run.ends_with("inconclusive")));
    assert_eq!(good, ["good 1 pass", "good 2 pass", "good 3 pass", "good 4 pass"]);
}

#[test]
fn the_budget_ends_a_run_that_would_never_end() {
    let here = prepared();
    let endless = "{extends: good.yaml, env: {SYNC: sleep 9999}, timeouts: {op: 3h, start: 3h}}";
    here.write("endless.yaml", endless);
    let ran = crashfarm(&here, "run endless.yaml good.yaml --jobs 1 --seed 1 --budget 2s", "out");
    let ran = ran.exits(3).says("endless had no run").says("good had no run");
    assert_eq!(runs(&ran), [""; 0]);
    assert_eq!(summary(&ran.out)["finished"], true);
    assert!(fs::read_to_string(ran.out.join("junit.xml")).unwrap().contains("<error"));
}

#[test]
fn clean_removes_litter_and_the_cache_but_no_result() {
    let here = prepared();
    let out = crashfarm(&here, "run good.yaml --budget 0s", "results/dead").exits(3).out;
    for dir in ["findings/good-1", "findings/shared", "findings/my-copy"] {
        fs::create_dir_all(out.join(dir)).unwrap();
    }
    fs::write(out.join("findings/shared/.tmpAbC"), "half a part").unwrap();
    let cache = crashfarm_image::Cache::at(&here.path().join("cache")).unwrap();
    let image = cache.entry("root", &crashfarm_image::Key::new(), |_| Ok(())).unwrap();
    drop(cache);

    let cleaned = here.command(&["clean"]).env("CRASHFARM_CACHE", "cache").output().unwrap();
    assert!(cleaned.status.success(), "{cleaned:?}");
    let kept = ["findings/good-1", "findings/shared/.tmpAbC", "findings/my-copy", "summary.json"];
    assert_eq!(kept.map(|name| out.join(name).exists()), [false, false, true, true]);
    assert!(!image.exists());
}

#[test]
fn results_of_another_build_are_neither_resumed_nor_merged() {
    let here = prepared();
    let scenario = "{extends: good.yaml, guest: {files: {/opt/store: store}}}";
    here.write("built.yaml", scenario).write("store", "first build");
    let run = |line: &str, out: &str| crashfarm(&here, line, out);
    let work = "run built.yaml --seed 1 --seeds 2 --budget 0s";
    run(&format!("{work} --shard 1/2"), "one").exits(3);

    // The same bytes, written anew, are the same build.
    here.shell("cp store copy; mv copy store");
    run(&format!("{work} --shard 1/2 --resume"), "one").exits(3);
    here.write("store", "second build");
    let other = "another build of what `built` tests";
    run(&format!("{work} --shard 1/2 --resume"), "one").exits(2).says(other);
    run(&format!("{work} --shard 2/2"), "two").exits(3);
    run("merge one two", "all").exits(2).says(other);

    let versioned = run("run postgres-safe --budget 0s", "pg").exits(3);
    let version = &summary(&versioned.out)["plan"]["scenarios"][0]["build"]["version"];
    assert!(version.as_str().unwrap().contains("PostgreSQL"), "{version}");
}

#[test]
fn one_missed_seed_does_not_fail_the_night_and_all_of_them_do() {
    let here = prepared();
    let run = |line: &str, out: &str| crashfarm(&here, line, out);
    let night =
        run("run bad.yaml --jobs 1 --seed 1 --seeds 2 --fail-fast --shrink 0s", "night").exits(0);
    night.says("bad was caught on 2 of 2 seeds");
    let miss = |seeds: &[u64], out: &str| {
        let journal = fs::read_to_string(here.path().join("night/journal.jsonl")).unwrap();
        let edited = journal.lines().map(|line| {
            let mut line: Value = serde_json::from_str(line).unwrap();
            let run = line["event"].get_mut("run");
            if let Some(run) = run.filter(|run| seeds.contains(&run["seed"].as_u64().unwrap())) {
                (run["verdict"], run["as_expected"]) = (json!("pass"), json!(false));
                run["findings"] = json!([]);
            }
            format!("{line}\n")
        });
        here.write("night/journal.jsonl", &edited.collect::<String>());
        run("merge night/summary.json", out)
    };
    let one = miss(&[1], "one").exits(0).says("bad was caught on 1 of 2 seeds");
    assert_eq!(summary(&one.out)["catch_rates"], json!([{"name": "bad", "caught": 1, "runs": 2}]));
    let report = |name| fs::read_to_string(one.out.join(name)).unwrap();
    assert!(report("summary.md").starts_with("## ✅") && !report("junit.xml").contains("<failure"));
    assert!(report("summary.md").contains("caught on 1 of 2 seeds"));
    miss(&[1, 2], "both").exits(1).says("bad was caught on 0 of 2 seeds");
}

#[test]
fn results_are_found_by_any_of_their_paths_and_deleted_findings_are_made_again() {
    let here = prepared();
    let run = |line: &str, out: &str| crashfarm(&here, line, out);
    let work = "run bad.yaml --jobs 1 --seed 1 --set crash.states=1 --shrink 0s --resume";
    let out = run(work, "out").exits(0).out;
    for part in ["findings", "findings/shared"] {
        fs::remove_dir_all(out.join(part)).unwrap();
        let again = run(work, "out").exits(0).says("CAUGHT bad");
        let path = again.entry("bad")["findings"][0]["path"].as_str().unwrap().to_owned();
        assert!(out.join(path).join("finding.json").is_file() && out.join(part).is_dir());
    }

    here.crashfarm(&["replay", "out"]).exits(1).says("REPRODUCED");
    for path in ["out/summary.json", "out/findings", "out/findings/bad-1/finding.json"] {
        here.crashfarm(&["explain", "--no-guest", path]).exits(0).says("lost-ack");
    }
    here.shell("cp -r out/findings/bad-1 out/findings/bad-7; cp out/summary.json last.json");
    here.crashfarm(&["replay", "out"]).exits(2).says("give one of them").says("findings/bad-7");
    for (index, baseline) in ["out/summary.json", "last.json", "out/report.html"].iter().enumerate()
    {
        let merged = run(&format!("merge out --baseline {baseline}"), &format!("merged-{index}"));
        assert_eq!(merged.exits(0).entry("bad")["findings"][0]["novelty"], "known");
    }
}

#[test]
fn the_files_of_another_tool_are_never_replaced() {
    let here = prepared();
    for name in ["junit.xml", "report.html", "summary.md", "summary.json", "journal.jsonl"] {
        here.shell(&format!("mkdir in-{name}; printf theirs > in-{name}/{name}"));
        let out = crashfarm(&here, "run good.yaml", &format!("in-{name}")).exits(2).says(name).out;
        assert_eq!(fs::read_to_string(out.join(name)).unwrap(), "theirs");
        assert_eq!(fs::read_dir(out).unwrap().count(), 1);
    }
}

#[test]
fn output_that_cannot_be_written_is_no_success() {
    let here = prepared();
    for line in ["schema", "list", "--help", "completions bash", "validate good.yaml"] {
        let full = fs::File::create("/dev/full").unwrap();
        let output = here.command(&words(line)).stdout(full).output().unwrap();
        assert_eq!(output.status.code(), Some(3), "{line}");
        assert!(String::from_utf8_lossy(&output.stderr).contains("writing to standard output"));
    }
}
