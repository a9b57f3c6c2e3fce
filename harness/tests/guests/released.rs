//! What earlier releases stored still works: their findings replay, and their results are a baseline.
//!
//! Each folder in `fixtures` has a README that says what it holds.

use std::fs::{self, File};
use std::path::Path;

use serde_json::{Value, json};

use crate::folder::{Ran, TestFolder};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/format-1");

/// Runs some of the fixtures' scenarios anew, each until it shows the violation that it expects.
fn run_anew(here: &TestFolder, scenarios: &[&str], more: &[&str]) -> Ran {
    let paths: Vec<String> =
        scenarios.iter().map(|name| format!("{FIXTURES}/scenarios/{name}.yaml")).collect();
    let paths: Vec<&str> = paths.iter().map(String::as_str).collect();
    // Guests are not deterministic, so the few states that found it once may not find it again.
    let until_found = ["--set", "crash.states=60", "--fail-fast", "--shrink", "0s"];
    here.run(&[&paths, &until_found[..], more].concat()).exits(0)
}

fn envelope(finding: &Path) -> Value {
    serde_json::from_slice(&fs::read(finding.join("finding.json")).unwrap()).unwrap()
}

/// Unpacks an old finding into `dir`, and gives it the kernel and the root of `donor`.
fn graft(name: &str, donor: &Path, dir: &Path) {
    let folder = if matches!(name, "posix" | "rot") { "-posix" } else { "" };
    let export = File::open(format!("{FIXTURES}{folder}/findings/{name}.finding")).unwrap();
    tar::Archive::new(export).unpack(dir).unwrap();
    let finding = dir.join("finding");
    let guest = envelope(donor)["finding"]["guest"].take();
    let kernel = guest["kernel"].as_object().unwrap().values();
    for part in kernel.chain(guest["root"].as_array().unwrap()) {
        let file = format!("shared/{}.zst", part["blake3"].as_str().unwrap());
        fs::hard_link(donor.parent().unwrap().join(&file), finding.join(file)).unwrap();
    }
    let mut envelope = envelope(&finding);
    envelope["finding"]["guest"] = guest;
    let checksum = blake3::hash(envelope["finding"].to_string().as_bytes());
    envelope["checksum"] = json!(checksum.to_string());
    fs::write(finding.join("finding.json"), envelope.to_string()).unwrap();
}

#[test]
#[ignore = "slow: `make test-slow` runs it"]
fn old_findings_replay() {
    let here = TestFolder::new();
    let fresh = run_anew(&here, &["night/caught"], &[]);
    let donor = fresh.out.join(fresh.entry("caught")["findings"][0]["path"].as_str().unwrap());
    for (name, kind, mention) in [
        ("torn", "partial", "\"3\""),
        ("volumes", "lost-ack", "v2xd42d403e"),
        ("recovery", "no-start", "the settings are empty"),
        ("setup", "corrupt", "check"),
        ("posix", "lost-ack", "k3"),
        ("rot", "phantom", "v6"),
    ] {
        graft(name, &donor, &here.path().join(name));
        let ran = here.crashfarm(&["replay", &format!("{name}/finding")]);
        ran.exits(1).says("REPRODUCED").says(kind).says(mention);
    }
}

/// The signature of a `corrupt` or a `no-start` is made from the words of its summary, so this
/// also fails if those change and the signature with them.
#[test]
#[ignore = "slow: `make test-slow` runs it"]
fn what_an_old_baseline_holds_is_known() {
    let here = TestFolder::new();
    let baseline = format!("{FIXTURES}/results/baseline");
    let ran = run_anew(&here, &["night/caught", "setup", "recovery"], &["--baseline", &baseline]);
    for (name, kind) in [("caught", "lost-ack"), ("setup", "corrupt"), ("recovery", "no-start")] {
        let finding = &ran.entry(name)["findings"][0];
        assert_eq!(finding["kind"], kind, "{finding}");
        assert_eq!(finding["novelty"], "known", "{finding}");
    }
}

#[test]
fn a_baseline_without_sites_excuses_its_causes() {
    let folder = format!("{FIXTURES}-posix");
    let (scenarios, baseline) = (format!("{folder}/scenarios"), format!("{folder}/results/night"));
    let here = TestFolder::new();
    let ran = here.run(&[&scenarios, "--baseline", &baseline, "--fail-on", "new"]).exits(0);
    for name in ["posix", "rot"] {
        assert_eq!(ran.entry(name)["findings"][0]["excused"], true, "{name}");
    }
}
