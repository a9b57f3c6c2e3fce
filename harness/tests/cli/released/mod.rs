//! What earlier releases stored still opens whole: here their findings and baselines.
//!
//! Each folder in `fixtures` has a README that says what it holds.

mod shards;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
pub use shards::merge_night;

use crate::folder::{Ran, TestFolder};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/format-1");

/// What 0.1.0 said of an exported finding.
struct Known {
    name: &'static str,
    kind: &'static str,
    /// For the found state and any shrunk one: the cut, the events in all, the acks, the dropped
    /// writes and the torn writes.
    states: &'static [[u64; 5]],
    /// Keys, values, files and messages that come from the stored data.
    mentions: &'static [&'static str],
}

const FINDINGS: [Known; 11] = [
    Known {
        name: "disk-full",
        kind: "lost-ack",
        states: &[[154, 165, 21, 7, 0]],
        mentions: &["k1-5", "/data/log", "77824"],
    },
    Known {
        name: "files",
        kind: "phantom",
        states: &[[77, 87, 3, 2, 0]],
        mentions: &["/data/rows/last", "/data/rows/undone"],
    },
    Known {
        name: "hang",
        kind: "hang",
        states: &[[27, 37, 1, 6, 0]],
        mentions: &["did not end within 9s", "/data/lock"],
    },
    Known {
        name: "io-errors",
        kind: "phantom",
        states: &[[86, 91, 6, 7, 0]],
        mentions: &["/data/rows/k3", "/log/lines"],
    },
    Known {
        name: "killed",
        kind: "lost-ack",
        states: &[[29, 31, 8, 0, 0]],
        mentions: &["/data/k1"],
    },
    Known {
        name: "minidb",
        kind: "lost-ack",
        states: &[[94, 113, 10, 17, 0]],
        mentions: &["bank_accounts/180", "1024@t6.120", "00000000.wal", "sync_file_range"],
    },
    Known {
        name: "recovery",
        kind: "no-start",
        states: &[[22, 32, 2, 5, 0]],
        mentions: &["the settings are empty", "/data/settings"],
    },
    Known {
        name: "setup",
        kind: "corrupt",
        states: &[[15, 25, 0, 3, 1]],
        mentions: &["exited with status 1", "/data/store/version"],
    },
    Known {
        name: "torn",
        kind: "partial",
        states: &[[34, 45, 3, 0, 1], [33, 45, 3, 0, 1]],
        mentions: &["/data/rows"],
    },
    Known {
        name: "trace-hole",
        kind: "phantom",
        states: &[[25, 36, 2, 4, 0]],
        mentions: &["k1", "the kernel lost some of its events"],
    },
    Known {
        name: "volumes",
        kind: "lost-ack",
        states: &[[92, 145, 4, 13, 0]],
        mentions: &["v2xd42d403e", "/battery", "/data", "/liar"],
    },
];

pub fn fixture(path: &str) -> String {
    format!("{FIXTURES}/{path}")
}

pub fn export(name: &str) -> String {
    fixture(&format!("findings/{name}.finding"))
}

fn read_json(path: impl AsRef<Path>) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

fn items(list: &Value) -> &[Value] {
    list.as_array().unwrap_or_else(|| panic!("not a list: {list}"))
}

/// The name of a stored variant, which is a word or the one key of a map.
fn variant(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| value.as_object().unwrap().keys().next().unwrap())
}

/// A copy of a finding, as a folder that may be edited.
struct Folder {
    dir: PathBuf,
    shared: PathBuf,
}

impl Folder {
    /// The export `name`, as the folder `finding` of the sandbox.
    fn unpack(name: &str, here: &TestFolder) -> Folder {
        tar::Archive::new(File::open(export(name)).unwrap()).unpack(here.path()).unwrap();
        let dir = here.path().join("finding");
        Folder { shared: dir.join("shared"), dir }
    }

    fn part_path(&self, part: &Value) -> PathBuf {
        self.shared.join(format!("{}.zst", part["blake3"].as_str().unwrap()))
    }

    /// `finding`, `history` or `timeline`.
    fn read(&self, document: &str) -> Value {
        let finding = read_json(self.dir.join("finding.json"))["finding"].take();
        if document == "finding" {
            return finding;
        }
        let part = File::open(self.part_path(&finding["recording"][document])).unwrap();
        serde_json::from_slice(&zstd::decode_all(part).unwrap()).unwrap()
    }

    /// Changes a document, and makes the hashes and the checksum right.
    fn edit(&self, document: &str, edit: impl FnOnce(&mut Value)) {
        let mut value = self.read(document);
        edit(&mut value);
        if document != "finding" {
            let text = value.to_string();
            let hash = blake3::hash(text.as_bytes()).to_string();
            let part = json!({"blake3": hash, "bytes": text.len()});
            let compressed = zstd::encode_all(text.as_bytes(), 1).unwrap();
            fs::write(self.part_path(&part), compressed).unwrap();
            value = self.read("finding");
            value["recording"][document] = part;
        }
        let checksum = blake3::hash(value.to_string().as_bytes()).to_string();
        let envelope = json!({"format": 1, "checksum": checksum, "finding": value});
        fs::write(self.dir.join("finding.json"), envelope.to_string()).unwrap();
    }
}

/// The variants that some fixtures hold, by what they are variants of.
#[derive(Default)]
struct VariantsSeen(BTreeMap<&'static str, BTreeSet<String>>);

impl VariantsSeen {
    fn note(&mut self, of: &'static str, variant: impl ToString) {
        self.0.entry(of).or_default().insert(variant.to_string());
    }

    /// `variants` are divided by spaces.
    #[track_caller]
    fn holds(&self, of: &str, variants: &str) {
        let wanted: BTreeSet<String> = variants.split_whitespace().map(str::to_owned).collect();
        assert_eq!(self.0[of], wanted, "{of}");
    }

    fn note_scenario(&mut self, scenario: &Value) {
        self.note("target", variant(&scenario["target"]));
        self.note("workload", variant(&scenario["workload"]));
        self.note("promise", variant(&scenario["promise"]));
        self.note("crash.by", variant(&scenario["crash"]["by"]));
        let volumes = scenario["volumes"].as_object().unwrap();
        self.note("volumes", volumes.len());
        for volume in volumes.values() {
            self.note("cache", variant(&volume["cache"]));
            self.note("sector size", variant(&volume["sector_size"]));
        }
        items(&scenario["faults"]).iter().for_each(|fault| self.note("fault", variant(fault)));
        for step in items(&scenario["steps"]) {
            self.note("step", if step["sql"].is_null() { "run" } else { "sql" });
            self.note("step starts the promise", &step["promise_starts"]);
        }
    }

    /// The fate of each write before the cut.
    fn note_state(&mut self, state: &Value, timeline: &[Value]) {
        let before = &timeline[..state["cut"].as_u64().unwrap() as usize];
        for (volume, survivors) in items(&state["volumes"]).iter().enumerate() {
            let writes = before.iter().map(|entry| &entry["event"]["write"]);
            let writes = writes.filter(|write| write["volume"] == volume).enumerate();
            let mut is_past_a_drop = false;
            for (index, write) in writes.skip(survivors["leading"].as_u64().unwrap() as usize) {
                let fate = match &survivors["later"][index.to_string()] {
                    Value::Null => "dropped",
                    there if *there != json!([write["sectors"]]) => "torn",
                    _ if is_past_a_drop => "reordered",
                    _ => "kept",
                };
                is_past_a_drop |= fate == "dropped";
                self.note("fate", fate);
            }
        }
    }

    fn note_event(&mut self, event: &Value) {
        let name = variant(event);
        let fields = &event[name];
        self.note("event", name);
        match name {
            "write" => {
                self.note("write", if fields["payload"].is_null() { "zeroes" } else { "bytes" });
                self.note("write is whole", &fields["whole"]);
            }
            "failed" => self.note("failed", variant(&fields["kind"])),
            "mark" => self.note("mark", variant(fields)),
            "files" => {
                for call in items(&fields["batches"]).iter().flat_map(|b| items(&b[1]["calls"])) {
                    self.note("activity", variant(&call["what"]));
                    if let Some(sync) = call["what"].get("sync") {
                        self.note("sync is ok", &sync["is_ok"]);
                    }
                }
            }
            _ => {}
        }
    }

    fn note_history(&mut self, history: &Value) {
        self.note("history lags", &history["lags"]);
        for op in items(&history["ops"]) {
            self.note("outcome", op["end"]["outcome"].as_str().unwrap_or("unanswered"));
            for value in op["writes"].as_object().unwrap().values() {
                self.note("change", if value.is_null() { "delete" } else { "put" });
            }
        }
    }
}

#[test]
fn the_findings_hold_every_variant() {
    assert_eq!(fs::read_dir(fixture("findings")).unwrap().count(), FINDINGS.len());
    let mut seen = VariantsSeen::default();
    for known in &FINDINGS {
        let here = TestFolder::new();
        let folder = Folder::unpack(known.name, &here);
        let (finding, timeline) = (folder.read("finding"), folder.read("timeline"));
        seen.note("version", variant(&finding["crashfarm_version"]));
        seen.note("phase", variant(&finding["phase"]));
        seen.note("kind", variant(&finding["found"]["violation"]["kind"]));
        seen.note("is shrunk", !finding["shrunk"].is_null());
        seen.note_scenario(&finding["scenario"]);
        seen.note_state(&finding["found"]["state"], items(&timeline));
        items(&timeline).iter().for_each(|entry| seen.note_event(&entry["event"]));
        seen.note_history(&folder.read("history"));
    }
    seen.holds("version", "0.1.0");
    seen.holds("phase", "setup workload recovery");
    seen.holds("kind", "lost-ack partial phantom corrupt no-start hang");
    seen.holds("is shrunk", "true false");
    seen.holds("fate", "kept dropped reordered torn");

    seen.holds("target", "command minidb");
    seen.holds("workload", "bank requests script");
    seen.holds("promise", "durable prefix consistent");
    seen.holds("crash.by", "snapshot kill");
    seen.holds("volumes", "1 2 3");
    seen.holds("cache", "volatile write-through ignores-flush");
    seen.holds("sector size", "512B 1KiB 2KiB 4KiB");
    seen.holds("fault", "disk_full io_error crash_in_recovery neighbour_fsync");
    seen.holds("step", "run sql");
    seen.holds("step starts the promise", "true false");

    seen.holds("event", "write flush failed try ack nack mark dirty files");
    seen.holds("write", "bytes zeroes");
    seen.holds("write is whole", "true false");
    seen.holds("failed", "write flush read");
    seen.holds("mark", "promise-starts out-of-space must-check sync end frozen");
    seen.holds(
        "activity",
        "found incomplete write sync sync-volume write-back create rename unlink flush",
    );
    seen.holds("sync is ok", "true false");

    seen.holds("history lags", "true false");
    seen.holds("outcome", "acked failed rolled-back unanswered");
    seen.holds("change", "put delete");
}

/// Whether the line has each of the numbers, in any order. Zero may be put in words.
fn has_numbers(line: &str, numbers: &[u64]) -> bool {
    let words: Vec<&str> = line.split(|letter: char| !letter.is_ascii_digit()).collect();
    numbers.iter().all(|number| *number == 0 || words.contains(&&*number.to_string()))
}

#[track_caller]
fn assert_explained(here: &TestFolder, path: &str, known: &Known) {
    let ran = here.crashfarm(&["explain", "--no-guest", "--disk", path]).exits(0).says(known.kind);
    for state in known.states {
        let is_told = ran.said.lines().any(|line| has_numbers(line, state));
        assert!(is_told, "no line has {state:?} in:\n{}", ran.said);
    }
    known.mentions.iter().fold(ran, |ran, text| ran.says(text));
}

/// Runs `export --raw`, and compares its images with those listed under `name` in `images.b3`.
#[track_caller]
fn assert_same_images(here: &TestFolder, arguments: &[&str], name: &str) {
    here.crashfarm(&[&["export", "--raw"], arguments, &[name]].concat()).exits(0);
    let dir = here.path().join(name);
    let written = fs::read_dir(&dir).unwrap().map(|image| {
        let image = image.unwrap();
        let hash = blake3::hash(&fs::read(image.path()).unwrap());
        format!("{hash}  {name}/{}", image.file_name().display())
    });
    let written: BTreeSet<String> = written.collect();
    let listed = fs::read_to_string(fixture("images.b3")).unwrap();
    let listed = listed.lines().filter(|line| line.contains(&format!(" {name}/")));
    assert!(!written.is_empty(), "no image of {name}");
    assert_eq!(written, listed.map(str::to_owned).collect());
    fs::remove_dir_all(dir).unwrap();
}

#[test]
fn each_finding_is_explained() {
    for known in &FINDINGS {
        assert_explained(&TestFolder::new(), &export(known.name), known);
    }
}

#[test]
fn each_finding_gives_the_disks_that_it_gave_at_first() {
    let here = TestFolder::new();
    for known in &FINDINGS {
        assert_same_images(&here, &[&export(known.name)], known.name);
    }
    assert_same_images(&here, &["--original", &export("torn")], "torn-original");
}

#[test]
fn findings_of_posix_volumes_give_their_cause_and_their_files() {
    let here = TestFolder::new();
    for (name, cause, file, content) in [
        ("posix", "<- lost: its folder was never synced", "pairs", "k1 v1\nk2 v2\n"),
        ("rot", "bit 4 of byte 31", "log", "k1 v1\nk2 v2\nk3 v3\nk4 v4\nk5 v5\nk& v6\n"),
        ("check", "Call 2 was made by sed", "app.conf", ""),
    ] {
        let finding = format!("{FIXTURES}-posix/findings/{name}.finding");
        here.crashfarm(&["explain", "--no-guest", &finding]).exits(0).says(cause);
        here.crashfarm(&["export", "--raw", &finding, name]).exits(0);
        let dir = here.path().join(name);
        tar::Archive::new(File::open(dir.join("data.tar")).unwrap()).unpack(&dir).unwrap();
        assert_eq!(fs::read_to_string(dir.join(file)).unwrap(), content);
    }
}

#[test]
fn results_with_proven_causes_are_a_baseline() {
    for (results, name) in [("night", "posix"), ("check", "check-posix")] {
        let baseline = format!("{FIXTURES}-posix/results/{results}");
        let summary = read_json(format!("{baseline}/summary.json"));
        assert_eq!(summary["scenarios"][0]["name"], name);
        let (first, second) = (fixture("results/passing-1"), fixture("results/passing-2"));
        let merge = ["merge", &first, &second, "--baseline", &baseline, "--out", "all"];
        TestFolder::new().crashfarm(&merge).exits(0);
    }
}

#[test]
fn the_scenario_file_of_each_finding_is_still_valid() {
    for known in &FINDINGS {
        let here = TestFolder::new();
        Folder::unpack(known.name, &here);
        here.crashfarm(&["validate", "finding/scenario.yaml"]).exits(0).says(known.name);
    }
}

/// Adds a field to the map at each of `pointers`, in a fresh copy each time. Such a field may be
/// damage that a later release can do, and a verdict that ignored it would be false.
#[track_caller]
fn assert_unknown_fields_are_refused(name: &str, document: &str, pointers: &[String]) {
    let mut wrong = Vec::new();
    for pointer in pointers {
        let here = TestFolder::new();
        let folder = Folder::unpack(name, &here);
        // The edit itself does no harm, so only the field can be what is refused.
        folder.edit(document, |_| ());
        here.crashfarm(&["explain", "--no-guest", "finding"]).exits(0);

        folder.edit(document, |value| {
            let map = value.pointer_mut(pointer).and_then(Value::as_object_mut);
            map.unwrap_or_else(|| panic!("no map at {pointer}")).insert("rot".to_owned(), json!(1));
        });
        for command in
            [&["explain", "--no-guest", "finding"][..], &["export", "--raw", "finding", "raw"]]
        {
            let Ran { code, said, .. } = here.crashfarm(command);
            if code != Some(2) || !said.contains("does not understand") {
                let first_line = said.lines().next().unwrap_or_default();
                wrong.push(format!("{pointer}: {} gave {code:?}: {first_line}", command[0]));
            }
        }
    }
    assert!(wrong.is_empty(), "not refused in the {document} of {name}:\n{}", wrong.join("\n"));
}

#[test]
fn an_unknown_field_in_a_crash_state_is_refused() {
    let levels = ["state", "state/volumes/0", "state/volumes/0/later/11/0"];
    let pointers = ["found", "shrunk"].map(|witness| levels.map(|at| format!("/{witness}/{at}")));
    assert_unknown_fields_are_refused("torn", "finding", pointers.as_flattened());
}

#[test]
fn an_unknown_field_in_the_phase_is_refused() {
    let pointers = ["/phase", "/phase/recovery"].map(str::to_owned);
    assert_unknown_fields_are_refused("recovery", "finding", &pointers);
}

/// For each of `places`, the pointer to it in the first entry of the timeline that has a map there.
fn first_in_timeline(name: &str, places: &[&str]) -> Vec<String> {
    let here = TestFolder::new();
    let timeline = Folder::unpack(name, &here).read("timeline");
    let first = |place: &&str| {
        let has_it = |entry: &Value| entry.pointer(place).is_some_and(Value::is_object);
        format!("/{}{place}", items(&timeline).iter().position(has_it).unwrap())
    };
    places.iter().map(first).collect()
}

#[test]
fn an_unknown_field_in_an_event_of_a_disk_is_refused() {
    let places = [
        "",
        "/event",
        "/event/write",
        "/event/write/sectors",
        "/event/flush",
        "/event/failed",
        "/event/failed/sectors",
    ];
    let pointers = first_in_timeline("io-errors", &places);
    assert_unknown_fields_are_refused("io-errors", "timeline", &pointers);
}

#[test]
fn an_unknown_field_in_any_other_event_is_refused() {
    let places = [
        "/event/try",
        "/event/ack",
        "/event/nack",
        "/event/mark/out-of-space",
        "/event/dirty",
        "/event/files",
    ];
    let pointers = first_in_timeline("disk-full", &places);
    assert_unknown_fields_are_refused("disk-full", "timeline", &pointers);
}

#[test]
fn an_unknown_field_in_an_operation_is_refused() {
    let pointers = ["/ops/0", "/ops/0/end"].map(str::to_owned);
    assert_unknown_fields_are_refused("files", "history", &pointers);
}

/// Changes one value of the minidb finding's scenario, which must then be explained as before.
#[track_caller]
fn assert_opens_with(pointer: &str, value: Value) {
    let here = TestFolder::new();
    Folder::unpack("minidb", &here)
        .edit("finding", |finding| *finding["scenario"].pointer_mut(pointer).unwrap() = value);
    let known = FINDINGS.iter().find(|known| known.name == "minidb").unwrap();
    assert_explained(&here, "finding", known);
}

#[test]
fn a_finding_opens_though_its_minidb_bug_is_gone() {
    assert_opens_with("/target/minidb/bug", json!("a-bug-of-another-release"));
}

#[test]
fn a_finding_opens_though_its_scenario_breaks_a_rule_of_today() {
    assert_opens_with("/crash/states", json!(0));
    assert_opens_with("/workload/bank/clients", json!(65));
    assert_opens_with("/target/minidb/settings", json!({"a_setting_of_another_release": "on"}));
}
