//! The shards of a night that an earlier release ran still merge whole.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use super::{Folder, VariantsSeen, assert_same_images, fixture, items, read_json, variant};
use crate::folder::{Ran, TestFolder};

#[test]
fn the_shards_hold_every_ending() {
    let mut seen = VariantsSeen::default();
    for shard in ["shard-1", "shard-2"] {
        let journal = fs::read_to_string(fixture(&format!("results/{shard}/journal.jsonl")));
        for line in journal.unwrap().lines() {
            let event = serde_json::from_str::<Value>(line).unwrap()["event"].take();
            seen.note("line", variant(&event));
            let Some(run) = event.get("run") else { continue };
            let ending = match (variant(&run["verdict"]), run["as_expected"] == true) {
                ("violation", true) => "caught",
                ("pass", false) => "missed",
                (verdict, _) => verdict,
            };
            seen.note("ending", ending);
            for fault in items(&run["faults"]) {
                seen.note("effect", fault["effect"].as_str().unwrap_or("none"));
            }
        }
    }
    seen.holds("line", "begin run end");
    seen.holds("ending", "pass caught violation missed inconclusive");
    seen.holds("effect", "none kept-working refused-cleanly stopped lost-data");
}

fn copy_tree(from: &Path, to: &Path) {
    fs::create_dir(to).unwrap();
    for entry in fs::read_dir(from).unwrap() {
        let entry = entry.unwrap();
        let (from, to) = (entry.path(), to.join(entry.file_name()));
        if from.is_dir() {
            copy_tree(&from, &to);
        } else {
            fs::write(to, fs::read(from).unwrap()).unwrap();
        }
    }
}

/// Merges the two shards of the night against the baseline, into the folder `merged`.
pub fn merge_night(here: &TestFolder) -> Ran {
    for (shard, finding) in [("shard-1", "caught-1"), ("shard-2", "violation-1")] {
        let copy = here.path().join(shard);
        copy_tree(Path::new(&fixture(&format!("results/{shard}"))), &copy);
        let findings = copy.join("findings");
        let folder = Folder { dir: findings.join(finding), shared: findings.join("shared") };
        // `merge` copies a finding only with its guest. Any part will do for one that never boots.
        folder.edit("finding", |finding| {
            finding["guest"] = json!({"kernel": {}, "root": [finding["recording"]["history"]]});
        });
    }
    let baseline = fixture("results/baseline");
    here.crashfarm(&["merge", "shard-2", "shard-1", "--baseline", &baseline, "--out", "merged"])
}

/// Fails unless `new` has all that `old` has. Fields may have been added.
#[track_caller]
fn assert_keeps(new: &Value, old: &Value, at: &str) {
    match (new, old) {
        (Value::Object(new), Value::Object(old)) => {
            for (key, old) in old {
                let at = format!("{at}/{key}");
                assert_keeps(new.get(key).unwrap_or_else(|| panic!("{at} is missing")), old, &at);
            }
        }
        (Value::Array(new), Value::Array(old)) if new.len() == old.len() => {
            for (index, (new, old)) in new.iter().zip(old).enumerate() {
                assert_keeps(new, old, &format!("{at}/{index}"));
            }
        }
        _ => assert_eq!(new, old, "{at}"),
    }
}

#[test]
fn old_shards_merge_to_the_summary_that_they_gave_at_first() {
    let here = TestFolder::new();
    merge_night(&here).exits(1);
    let summary = read_json(here.path().join("merged/summary.json"));
    assert_keeps(&summary, &read_json(fixture("results/merged/summary.json")), "summary.json");

    let runs = items(&summary["scenarios"]);
    let names: Vec<&str> = runs.iter().map(|run| variant(&run["name"])).collect();
    assert_eq!(
        names.join(" "),
        "caught inconclusive missed refused safe stopped unmoved violation"
    );
    assert_eq!(runs[0]["findings"][0]["novelty"], "known");
    assert_eq!(runs[7]["findings"][0]["novelty"], "new");
    assert_eq!(summary["gone"][0]["name"], "safe");
}

#[test]
fn old_shards_merge_with_their_findings_and_details() {
    let here = TestFolder::new();
    merge_night(&here).exits(1);
    for name in ["caught-1", "violation-1"] {
        assert_same_images(&here, &[&format!("merged/findings/{name}")], name);
    }
    // A detail or a close-up that cannot be read is left out of the report without a word.
    let report = fs::read_to_string(here.path().join("merged/report.html")).unwrap();
    assert_eq!(report.matches("class=\"timeline\"").count(), 8);
    assert_eq!(report.matches("class=\"close-up\"").count(), 2);
}

#[test]
fn a_merge_takes_a_replaced_run_once_and_with_its_log() {
    let here = TestFolder::new();
    merge_night(&here).exits(1);
    // As `explain` leaves it, the journal has the run twice.
    here.shell(
        r#"cd shard-1
        again=$(grep -F findings/caught-1 journal.jsonl)
        { sed '$d' journal.jsonl; printf '%s\n' "$again"; tail -n 1 journal.jsonl; } > new
        mv new journal.jsonl
        echo printed > details/caught-1.log"#,
    );
    here.crashfarm(&["merge", "shard-1", "shard-2", "--out", "again"]).exits(1);
    here.shell("cd again; test -d findings/caught-1; test ! -e findings/caught-2");
    here.shell("grep printed again/details/caught-1.log");
}

#[test]
fn old_shards_that_passed_merge_to_a_pass() {
    let here = TestFolder::new();
    let (first, second) = (fixture("results/passing-1"), fixture("results/passing-2"));
    let earlier = fixture("results/merged");
    let ran = here.crashfarm(&["merge", &first, &second, "--baseline", &earlier, "--out", "all"]);
    ran.exits(0);
    let passed =
        |seed: u64| json!({"name": "safe", "seed": seed, "verdict": "pass", "states_checked": 3});
    let expected =
        json!({"finished": true, "gaps": [], "gone": [], "scenarios": [passed(1), passed(2)]});
    assert_keeps(&read_json(here.path().join("all/summary.json")), &expected, "summary.json");

    here.crashfarm(&["merge", &first, "--out", "half"]).exits(2).says("2/2");
    here.crashfarm(&["merge", &first, &fixture("results/shard-2"), "--out", "mixed"]).exits(2);
}
