//! A folder to run crashfarm in, and what came of it.

use std::cell::Cell;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

pub struct TestFolder {
    dir: TempDir,
    runs: Cell<u32>,
    pub env: Vec<(&'static str, OsString)>,
}

pub struct Ran {
    pub code: Option<i32>,
    /// Standard output, then standard error.
    pub said: String,
    pub out: PathBuf,
}

impl TestFolder {
    pub fn new() -> TestFolder {
        let dir =
            tempfile::Builder::new().prefix("a test, é ").tempdir_in(env!("CARGO_TARGET_TMPDIR"));
        TestFolder { dir: dir.unwrap(), runs: Cell::new(0), env: Vec::new() }
    }

    pub fn path(&self) -> &Path {
        self.dir.path()
    }

    pub fn write(&self, name: &str, text: &str) -> &TestFolder {
        fs::write(self.path().join(name), text).unwrap();
        self
    }

    /// Compiles a Rust program of one file into the folder.
    pub fn compile(&self, name: &str, source: &str) {
        self.write(&format!("{name}.rs"), source);
        let arguments = ["--edition=2024", "-O", "-Cstrip=symbols", &format!("{name}.rs")];
        assert!(
            Command::new("rustc")
                .args(arguments)
                .current_dir(self.path())
                .status()
                .unwrap()
                .success()
        );
    }

    /// Puts a shell script first on crashfarm's PATH. In it, `$REAL` is the program that it hides.
    pub fn wrap(&mut self, program: &str, script: &str) {
        let real = crashfarm_image::find_program(program).unwrap();
        let (bin, path) = (self.path().join("bin"), std::env::var_os("PATH").unwrap());
        let prelude = format!("REAL='{}' HERE='{}'", real.display(), self.path().display());
        fs::create_dir_all(&bin).unwrap();
        // Copied by another process, so that no child of ours holds the program open for writing.
        self.write("wrapper", &format!("#!/bin/bash\n{prelude}\n{script}\n"));
        self.shell(&format!("install wrapper bin/{program}"));
        let folders = [bin].into_iter().chain(std::env::split_paths(&path));
        self.env = vec![("PATH", std::env::join_paths(folders).unwrap())];
    }

    /// Runs shell text on the host, in the folder.
    pub fn shell(&self, text: &str) {
        let status = Command::new("sh").args(["-ec", text]).current_dir(self.path()).status();
        assert!(status.unwrap().success(), "{text}");
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_crashfarm"));
        command.args(arguments).current_dir(self.path()).envs(self.env.clone());
        command
    }

    pub fn crashfarm(&self, arguments: &[&str]) -> Ran {
        Ran::of(&mut self.command(arguments), self.path().to_owned())
    }

    /// `crashfarm run` with a fixed seed and one worker, since the tests run side by side.
    pub fn run(&self, arguments: &[&str]) -> Ran {
        self.runs.set(self.runs.get() + 1);
        let out = format!("out-{}", self.runs.get());
        let ran = self.crashfarm(
            &[&["run", "--seed", "1", "--jobs", "1", "--out", &out], arguments].concat(),
        );
        Ran { out: self.path().join(out), ..ran }
    }

    /// The same, with a `--set` for each of `sets`.
    pub fn run_with(&self, arguments: &[&str], sets: &[&str]) -> Ran {
        let sets = sets.iter().flat_map(|set| ["--set", set]);
        self.run(&Vec::from_iter(arguments.iter().copied().chain(sets)))
    }
}

impl Ran {
    pub fn of(command: &mut Command, out: PathBuf) -> Ran {
        let output = command.output().unwrap();
        let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        Ran { code: output.status.code(), said, out }
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Ran {
        assert_eq!(self.code, Some(code), "{}", self.said);
        self
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Ran {
        assert!(self.said.contains(text), "no {text:?} in:\n{}", self.said);
        self
    }

    /// The entry of the one run whose name contains `name`.
    #[track_caller]
    pub fn entry(&self, name: &str) -> Value {
        let mut entries = self.entries();
        entries.retain(|entry| entry["name"].as_str().unwrap().contains(name));
        assert_eq!(entries.len(), 1, "{name} in {}", self.said);
        entries.remove(0)
    }

    /// The path of the first finding of the first run that has one.
    #[track_caller]
    pub fn first_finding(&self) -> String {
        let entries = self.entries();
        let path = entries.iter().find_map(|entry| entry["findings"][0]["path"].as_str());
        self.out.join(path.expect(&self.said)).to_str().unwrap().to_owned()
    }

    /// The entries of summary.json.
    pub fn entries(&self) -> Vec<Value> {
        let summary: Value =
            serde_json::from_slice(&fs::read(self.out.join("summary.json")).unwrap()).unwrap();
        assert_eq!(summary["format"], 1);
        summary["scenarios"].as_array().unwrap().clone()
    }
}
