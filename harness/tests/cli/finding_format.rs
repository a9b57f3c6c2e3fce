//! The format of a finding: the fixture that every release must open, and damaged copies of it.
//!
//! The fixture was written by crashfarm 0.1.0 with `export --no-guest`. Never regenerate it.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use crashfarm_image::find_program;
use crashfarm_results::stored;
use serde_json::{Value, json};

use crate::folder::{Ran, TestFolder};

const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/format-1.finding");
const CRASHED_DISK_BLAKE3: &str =
    "ead44611f4bb6ec3c8bdd8beef93f81e3fed9b3a7a26b8d2180eb02b4c74055b";

/// The fixture as a folder that a test may damage.
struct Fixture {
    here: TestFolder,
    dir: PathBuf,
}

impl Fixture {
    fn new() -> Fixture {
        let here = TestFolder::new();
        tar::Archive::new(fs::File::open(FIXTURE).unwrap()).unpack(here.path()).unwrap();
        Fixture { dir: here.path().join("finding"), here }
    }

    fn envelope(&self) -> Value {
        serde_json::from_slice(&fs::read(self.dir.join("finding.json")).unwrap()).unwrap()
    }

    fn edit_envelope(self, edit: impl FnOnce(&mut Value)) -> Fixture {
        let mut envelope = self.envelope();
        edit(&mut envelope);
        fs::write(self.dir.join("finding.json"), envelope.to_string()).unwrap();
        self
    }

    /// An edit that keeps the checksum right, as a faulty writer's would.
    fn edit(self, edit: impl FnOnce(&mut Value)) -> Fixture {
        self.edit_envelope(|envelope| {
            edit(&mut envelope["finding"]);
            let checksum = blake3::hash(envelope["finding"].to_string().as_bytes());
            envelope["checksum"] = json!(checksum.to_string());
        })
    }

    fn part(&self, name: &str) -> PathBuf {
        let hash = &self.envelope()["finding"]["recording"][name]["blake3"];
        self.dir.join(format!("shared/{}.zst", hash.as_str().unwrap()))
    }

    fn edit_part(self, name: &str, edit: impl FnOnce(&mut Value)) -> Fixture {
        let old = zstd::decode_all(fs::File::open(self.part(name)).unwrap()).unwrap();
        let mut value = serde_json::from_slice(&old).unwrap();
        edit(&mut value);
        let new = value.to_string().into_bytes();
        let part = json!({"blake3": blake3::hash(&new).to_string(), "bytes": new.len()});
        let edited = self.edit(|finding| finding["recording"][name] = part);
        fs::write(edited.part(name), zstd::encode_all(&*new, 1).unwrap()).unwrap();
        edited
    }

    #[track_caller]
    fn is_refused(&self, why: &str) -> Ran {
        self.here.crashfarm(&["replay", "finding"]).exits(2).says(why)
    }
}

fn output_of(program: &str, arguments: &[&str], image: &Path) -> String {
    let output = Command::new(find_program(program).unwrap()).args(arguments).arg(image).output();
    String::from_utf8(output.unwrap().stdout).unwrap()
}

#[test]
fn a_finding_of_another_architecture_says_what_it_needs() {
    let other = crashfarm_image::arch::pick("arm64", "x86-64");
    let fixture = Fixture::new().edit(|finding| finding["architecture"] = json!(other));
    fixture.is_refused(&format!("open it on {other}"));
    fixture.here.crashfarm(&["explain", "--markdown", "finding"]).exits(0).says(other);
}

#[test]
fn the_fixture_opens() {
    let here = TestFolder::new();
    let explained = here.crashfarm(&["explain", FIXTURE]).exits(0).says("no guest was booted");
    explained.says("lost-ack").says("k1: expected \"yes\"").says("/data/k1");
    here.crashfarm(&["replay", FIXTURE]).exits(2).says("lacks its kernel or its root image");

    here.crashfarm(&["export", "--raw", FIXTURE, "raw"]).exits(0);
    let image = here.path().join("raw/data.img");
    assert_eq!(blake3::hash(&fs::read(&image).unwrap()).to_string(), CRASHED_DISK_BLAKE3);
    output_of("e2fsck", &["-y", "-E", "journal_only"], &image);
    assert_eq!(output_of("debugfs", &["-R", "cat /log"], &image), "k1 yes\n");
    here.crashfarm(&["export", "--raw", FIXTURE, "raw"]).exits(2).says("already exists");

    let fixture = Fixture::new();
    fixture.here.crashfarm(&["export", "finding", "again"]).exits(0);
    let members = |export: &Path| -> Vec<(PathBuf, Vec<u8>)> {
        let mut archive = tar::Archive::new(fs::File::open(export).unwrap());
        let members = archive.entries().unwrap().map(Result::unwrap).map(|mut member| {
            let mut bytes = Vec::new();
            std::io::copy(&mut member, &mut bytes).unwrap();
            (member.path().unwrap().into_owned(), bytes)
        });
        members.collect()
    };
    assert!(members(&fixture.here.path().join("again")) == members(FIXTURE.as_ref()));
    fixture.here.crashfarm(&["export", "finding", "again"]).exits(2).says("already exists");
}

#[test]
fn a_damaged_export_is_refused() {
    let (here, whole) = (TestFolder::new(), fs::read(FIXTURE).unwrap());
    let refused = |bytes: &[u8], why| {
        fs::write(here.path().join("file"), bytes).unwrap();
        here.crashfarm(&["replay", "file"]).exits(2).says(why);
    };
    for length in [100, 512, whole.len() / 2, whole.len() - 1] {
        refused(&whole[..length], "truncated");
    }
    for at in [0, 600, whole.len() / 2, whole.len() - 2] {
        let mut altered = whole.clone();
        altered[at] ^= 1;
        refused(&altered, "altered");
    }
    refused(b"", "not a file that `crashfarm export` wrote");
    here.crashfarm(&["replay", "."]).exits(2).says("no finding.json");
}

#[test]
fn a_damaged_or_newer_folder_is_refused() {
    Fixture::new().edit_envelope(|all| *all = json!({"format": 2})).is_refused("newer crashfarm");
    Fixture::new().edit_envelope(|all| all["finding"]["seed"] = json!(2)).is_refused("altered");

    let fixture = Fixture::new();
    let (path, elsewhere) = (fixture.part("payloads"), fixture.here.path().join("elsewhere"));
    let whole = fs::read(&path).unwrap();
    fs::rename(&path, &elsewhere).unwrap();
    fixture.is_refused("is missing");
    fs::write(&path, &whole[..whole.len() / 2]).unwrap();
    fixture.is_refused("truncated or has been altered");
    fs::copy(fixture.part("history"), &path).unwrap();
    fixture.is_refused("truncated or has been altered");
    fs::remove_file(&path).unwrap();
    symlink(&elsewhere, &path).unwrap();
    fixture.is_refused("is a link");
    fs::write(fixture.dir.join("finding.json"), "{\"format\": 1, \"fin").unwrap();
    fixture.is_refused("truncated");
}

#[test]
fn a_finding_stays_within_its_limit_and_its_folder() {
    let claims = |bytes: u64| {
        Fixture::new().edit(|finding| finding["recording"]["bases"][0]["bytes"] = json!(bytes))
    };
    claims(1 << 40).is_refused("--unpack-limit");
    claims(4104).is_refused("truncated or has been altered");
    let hash = |finding: &mut Value| finding["recording"]["history"]["blake3"] = json!("../../x");
    Fixture::new().edit(hash).is_refused("hex");

    let fixture = Fixture::new();
    let outside = fixture.here.path().join("outside");
    let fixture = fixture.edit(|finding| {
        let part = &finding["recording"]["history"];
        finding["guest"] = json!({"kernel": {outside.to_str().unwrap(): part}, "root": [part]});
    });
    fixture.is_refused("is not a name for a file");
    assert!(!outside.exists());

    let volume = |finding: &mut Value| finding["scenario"]["volumes"] = json!({"../x": {}});
    Fixture::new().edit(volume).is_refused("a volume's name");
    let name = |finding: &mut Value| finding["scenario"]["name"] = json!("\x1b[2Jname");
    let explained = Fixture::new().edit(name).here.crashfarm(&["explain", "finding"]);
    assert!(!explained.said.contains('\x1b'), "{:?}", explained.said);
}

#[test]
fn a_case_that_does_not_fit_together_is_refused() {
    let state = |key: &str, value: Value| {
        Fixture::new().edit(|finding| finding["found"]["state"][key] = value)
    };
    state("cut", json!(1 << 30)).is_refused("the cut lies after the recording");
    state("volumes", json!([{"leading": 0, "later": {}}])).is_refused("which was durable");
    state("volumes", json!([])).is_refused("the number of volumes");

    let history = |edit: fn(&mut Value)| Fixture::new().edit_part("history", edit);
    history(|all| all["ops"] = json!([])).is_refused("which its history lacks");
    history(|all| all["ops"][0]["end"]["at"] = json!(u64::MAX)).is_refused("outside the timeline");

    let starts_with =
        |event: Value| Fixture::new().edit_part("timeline", |entries| entries[0]["event"] = event);
    let write = |volume: u32, first: u64, end: u64| {
        let sectors = json!({"first": first, "end": end});
        json!({"write": {"volume": volume, "sectors": sectors, "payload": null, "whole": false}})
    };
    starts_with(write(9, 0, 8)).is_refused("outside the volumes");
    starts_with(write(0, 8, 0)).is_refused("impossible sectors");
    starts_with(json!("from-the-future")).is_refused("a newer one may have written it");
}

#[test]
fn a_replay_cannot_change_the_recorded_disks() {
    let ran = TestFolder::new().crashfarm(&["replay", FIXTURE, "--set", "volumes.data.size=1GiB"]);
    ran.exits(2).says("a replay cannot change a volume");
}

#[test]
fn copies_share_their_parts_until_the_last_is_gone() {
    // Any part will do for a guest that never boots.
    let fixture = Fixture::new().edit(|finding| {
        finding["guest"] = json!({"kernel": {}, "root": [finding["recording"]["history"]]});
    });
    let results = fixture.here.path().join("results");
    let parts = || fs::read_dir(results.join("findings/shared")).unwrap().count();
    for name in ["findings/a", "findings/b"] {
        stored::copy(&fixture.dir, &results, name).unwrap();
        assert_eq!(parts(), 4);
    }
    assert!(stored::copy(&fixture.dir, &results, "findings/../../c").is_err());
    fs::remove_dir_all(&fixture.dir).unwrap();

    fs::remove_dir_all(results.join("findings/a")).unwrap();
    assert_eq!(stored::remove_unused_shared(&results).unwrap(), 0);
    fixture.here.crashfarm(&["export", "--raw", "results/findings/b", "raw"]).exits(0);
    fs::write(results.join("findings/b/finding.json"), "{\"format\": 2}").unwrap();
    assert!(stored::remove_unused_shared(&results).is_err());
    assert_eq!(parts(), 4);
    fs::remove_dir_all(results.join("findings/b")).unwrap();
    assert!(stored::remove_unused_shared(&results).unwrap() > 0);
    assert_eq!(parts(), 0);
}
