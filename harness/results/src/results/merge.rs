//! Making one results folder from the shards of one plan.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::folder::{ResultsFolder, RunFiles};
use super::journal;
use super::journal::JournalContents;
use super::layout::{OUTPUT_EXTENSION, folder_of, top_files};
use super::plan::{RunPlan, Shard};
use super::summary::RunEntry;
use crate::stored;

/// Every shard of one plan, once, in order.
pub struct Shards(Vec<(PathBuf, JournalContents)>);

impl Shards {
    /// Reads the shards' journals. Refuses shards that are missing, doubled or of different plans.
    pub fn read(paths: &[PathBuf]) -> Result<Shards> {
        let mut by_index: BTreeMap<u32, (PathBuf, JournalContents)> = BTreeMap::new();
        for path in paths {
            let path = folder_of(path, top_files());
            let past = journal::read(path)?;
            let shard = past.plan.shard;
            for (first_path, first) in by_index.values() {
                let index = first.plan.shard.index;
                let is_sibling = shard.count == first.plan.shard.count;
                let shard = if is_sibling { Shard { index, ..shard } } else { shard };
                if let Some(what) = (RunPlan { shard, ..past.plan.clone() }).difference(&first.plan)
                {
                    bail!(
                        "{} does not match {}: it ran {what}",
                        path.display(),
                        first_path.display()
                    );
                }
            }
            if let Some((other, _)) = by_index.insert(shard.index, (path.to_owned(), past)) {
                bail!("shard {shard} is there twice: {} and {}", other.display(), path.display());
            }
        }
        let (_, first) = by_index.values().next().context("there is nothing to merge")?;
        let count = first.plan.shard.count;
        let missing = (1..=count).filter(|index| !by_index.contains_key(index));
        let missing: Vec<String> =
            missing.take(20).map(|index| format!("{index}/{count}")).collect();
        ensure!(missing.is_empty(), "shards are missing: {}", missing.join(", "));
        Ok(Shards(by_index.into_values().collect()))
    }

    /// Returns the plan of a single invocation that does the work of all shards.
    pub fn plan(&self) -> RunPlan {
        let mut plan = RunPlan { shard: Shard::WHOLE, ..self.0[0].1.plan.clone() };
        self.0.iter().for_each(|(_, past)| plan.keep_facts_of(&past.plan));
        plan
    }

    pub fn are_finished(&self) -> bool {
        self.0.iter().all(|(_, past)| past.is_finished)
    }

    pub fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        for (path, past) in &self.0 {
            let shard = past.plan.shard;
            if !past.is_finished {
                notes.push(format!("shard {shard} in {} is not finished", path.display()));
            }
            notes.extend(past.notes.iter().map(|note| format!("shard {shard}: {note}")));
        }
        notes
    }

    /// Copies the runs of every shard. The merged folder has its own quota, like any other.
    pub fn copy_to(&self, folder: &ResultsFolder) -> Result<()> {
        for (from, past) in &self.0 {
            for original in &past.latest() {
                let mut entry = original.clone();
                let log =
                    entry.detail.as_ref().map(|it| from.join(it).with_extension(OUTPUT_EXTENSION));
                let output = log.and_then(|it| fs::read(it).ok()).unwrap_or_default();
                folder.store(&mut entry, &Copied { from, original, output, to: folder.path() });
                folder.add(entry)?;
            }
        }
        Ok(())
    }
}

/// The files of a run in a shard's folder.
struct Copied<'a> {
    from: &'a Path,
    original: &'a RunEntry,
    output: Vec<u8>,
    to: &'a Path,
}

impl RunFiles for Copied<'_> {
    fn store_finding(&self, index: usize, path: &str) -> Result<()> {
        let listed = &self.original.findings[index];
        ensure!(listed.is_stored(), "the shard does not have it");
        stored::copy(&self.from.join(&listed.path), self.to, path)
    }

    fn detail(&self) -> Result<Option<Vec<u8>>> {
        let read =
            |path: PathBuf| fs::read(&path).with_context(|| format!("reading {}", path.display()));
        self.original.detail.as_ref().map(|path| read(self.from.join(path))).transpose()
    }

    fn output(&self) -> &[u8] {
        &self.output
    }
}
