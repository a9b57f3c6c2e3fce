//! These tests run the loader on files in a scratch folder.
//!
//! They need no optional program on the host.

mod bad_input;
mod describing;
mod known;
mod merging;
mod rules;
mod servers;
mod shell_text;
mod spelling;
mod stored;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use crashfarm_config::settings::{Crash, Volume};
use crashfarm_config::yaml::{Error, Size, SizeRange};
use crashfarm_core::{Expect, Kind, UnflushedPolicy};
use tempfile::TempDir;

use super::{Scenario, load};
use crate::fault::FaultChoice;
use crate::fault::disk_full::DiskFull;
use crate::target::TargetChoice;
use crate::target::postgres::PostgresConfig;
use crate::workload::WorkloadChoice;

const MINIDB: &str = "target: {minidb: {}}\nworkload: {bank: {}}\n";
const SCRIPT: &str = "target: {command: {dump: cat /data/db}}\nworkload: {script: {run: store}}\n";

struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().canonicalize().unwrap().join(name)
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) -> &Self {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
        self
    }

    /// Writes the files that the loader looks at in a PostgreSQL installation, and returns a
    /// `target` line that names them.
    fn fake_postgres(&self) -> String {
        self.write("pg/share/postgresql.conf.sample", "#fsync = on\n#full_page_writes = on\n");
        for program in ["pg/bin/postgres", "pg/bin/initdb"] {
            self.write(program, "fsync\0full_page_writes\0");
            fs::set_permissions(self.path(program), fs::Permissions::from_mode(0o755)).unwrap();
        }
        format!("target: {{postgres: {{bindir: {:?}}}}}\n", self.path("pg/bin"))
    }

    fn load(&self, name: &str, sets: &[&str]) -> Result<Vec<Scenario>, Error> {
        load(&[self.path(name).display().to_string()], &strings(sets))
    }

    /// Returns the error, with the scratch folder left out of its paths.
    #[track_caller]
    fn refusal(&self, name: &str, sets: &[&str]) -> String {
        let error = self.load(name, sets).expect_err("should be refused").to_string();
        error.replace(self.path("").to_str().unwrap(), "")
    }
}

/// Encodes a text as UTF-8, and as UTF-16 and UTF-32 in both byte orders.
fn in_every_encoding(text: &str) -> [(&'static str, Vec<u8>); 5] {
    [
        ("UTF-8", text.bytes().collect()),
        ("UTF-16", text.encode_utf16().flat_map(u16::to_le_bytes).collect()),
        ("UTF-16", text.encode_utf16().flat_map(u16::to_be_bytes).collect()),
        ("UTF-32", text.chars().map(u32::from).flat_map(u32::to_le_bytes).collect()),
        ("UTF-32", text.chars().map(u32::from).flat_map(u32::to_be_bytes).collect()),
    ]
}

fn strings(words: &[&str]) -> Vec<String> {
    words.iter().map(|word| word.to_string()).collect()
}

#[track_caller]
fn cells(content: impl AsRef<[u8]>, sets: &[&str]) -> Vec<Scenario> {
    let loaded = Folder::new().write("s.yaml", content).load("s.yaml", sets);
    loaded.unwrap_or_else(|error| panic!("{error}"))
}

#[track_caller]
fn one(content: impl AsRef<[u8]>, sets: &[&str]) -> Scenario {
    let [scenario] = cells(content, sets).try_into().expect("one cell");
    scenario
}

#[track_caller]
fn refusal(content: impl AsRef<[u8]>, sets: &[&str]) -> String {
    Folder::new().write("s.yaml", content).refusal("s.yaml", sets)
}

#[track_caller]
fn assert_says(message: &str, parts: &[&str]) {
    for part in parts {
        assert!(message.contains(part), "expected {part:?} in:\n{message}");
    }
}

fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}
