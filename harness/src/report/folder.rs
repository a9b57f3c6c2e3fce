//! The results folder of one invocation.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};

use super::summary::{Entry, Summary};
use crate::finding;
use crate::run::{Farm, Finding, Outcome};

const SUMMARY: &str = "summary.json";

pub struct Folder {
    path: PathBuf,
    summary: Summary,
}

impl Folder {
    /// Without a path, a new folder under `results/`. Earlier results are never overwritten.
    pub fn create(path: Option<&Path>) -> Result<Folder> {
        let path = match path {
            Some(path) => path.to_owned(),
            None => {
                let now = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
                Path::new("results").join(format!(
                    "{}-{}",
                    now.replace(':', ""),
                    std::process::id()
                ))
            }
        };
        ensure!(
            !path.join(SUMMARY).exists(),
            "{} already holds results; choose another --out",
            path.display()
        );
        fs::create_dir_all(&path).with_context(|| format!("making {}", path.display()))?;
        let folder = Folder { path, summary: Summary::default() };
        folder.write_summary()?;
        Ok(folder)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn summary(&self) -> &Summary {
        &self.summary
    }

    /// Stores an outcome's findings, and then enters it in the summary. `shrink` is the
    /// `--shrink` argument.
    pub fn add(
        &mut self,
        farm: &Farm,
        outcome: &Outcome,
        shrink: Option<Duration>,
    ) -> Result<&Entry> {
        let shrink = finding::shrink_budget(shrink, outcome);
        let paths = outcome
            .findings
            .iter()
            .map(|finding| self.store(farm, outcome, finding, shrink))
            .collect::<Result<_>>()?;
        self.summary.scenarios.push(Entry::new(outcome, paths));
        self.write_summary()?;
        Ok(self.summary.scenarios.last().expect("an entry was just added"))
    }

    fn store(
        &self,
        farm: &Farm,
        outcome: &Outcome,
        finding: &Finding,
        shrink: Option<Duration>,
    ) -> Result<String> {
        let stem = file_name(&outcome.scenario.name);
        let mut paths = (1..).map(|number| format!("findings/{stem}-{number}"));
        let path = paths.find(|path| !self.path.join(path).exists()).expect("some number is free");
        finding::store(farm, outcome, finding, &self.path, &path, shrink)?;
        Ok(path)
    }

    fn write_summary(&self) -> Result<()> {
        replace_file(&self.path.join(SUMMARY), &serde_json::to_vec_pretty(&self.summary)?)
    }
}

/// A scenario's name, made fit for a file.
pub fn file_name(name: &str) -> String {
    let words =
        name.split(|letter: char| !letter.is_alphanumeric()).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join("-").chars().take(60).collect()
}

/// Replaces a file so that a crash, or a full disk, leaves either the old one or the new one.
pub fn replace_file(path: &Path, bytes: &[u8]) -> Result<()> {
    let write = || -> std::io::Result<()> {
        let next = path.with_extension("next");
        let mut file = fs::File::create(&next)?;
        file.write_all(bytes)
            .and_then(|()| file.sync_all())
            .inspect_err(|_| drop(fs::remove_file(&next)))?;
        fs::rename(&next, path)?;
        fs::File::open(path.parent().unwrap_or(Path::new(".")))?.sync_all()
    };
    write().with_context(|| format!("writing {}", path.display()))
}
