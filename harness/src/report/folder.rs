//! A results folder, written so that a crash or a full disk at any moment leaves it true.
//!
//! A run's files are stored first, then the journal names them, then the summary follows. The
//! summary says that it is unfinished until the last thing that a sitting does.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, bail, ensure};
use parking_lot::Mutex;

use super::journal::{self, Event, JOURNAL, Journal, Past};
use super::quota::Quota;
use super::summary::{Entry, Summary};
use crate::campaign::{Baseline, Plan};
use crate::finding;
use crate::run::catch_panic;

pub const FINDINGS: &str = "findings";
pub const DETAILS: &str = "details";
/// Where folders go that were not given a path.
pub const DEFAULT_PARENT: &str = "results";
const SUMMARY: &str = "summary.json";
/// The summary is written again once one entry in this many is not in it. So it is current in a
/// short run, and a long one writes each entry about this often, however many there are.
const SUMMARY_LAG: usize = 100;

/// Where the files of one run come from.
pub trait Files {
    /// Puts the entry's `index`th finding at `path`, which is relative to the folder.
    fn store_finding(&self, index: usize, path: &str) -> Result<()>;
    fn detail(&self) -> Result<Option<Vec<u8>>>;
}

pub struct Folder {
    path: PathBuf,
    plan: Plan,
    baseline: Option<Baseline>,
    earlier_time: Duration,
    opened: Instant,
    book: Mutex<Book>,
}

struct Book {
    journal: Journal,
    /// By their place in the plan.
    entries: BTreeMap<(usize, u64), Entry>,
    quota: Quota,
    not_in_summary: usize,
}

impl Folder {
    /// A name under `results/` that no other run has.
    pub fn default_path() -> PathBuf {
        let now = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
        Path::new(DEFAULT_PARENT).join(format!("{}-{}", now.replace(':', ""), std::process::id()))
    }

    /// Earlier results are never overwritten. With `resume` they are kept, if they are of this plan.
    pub fn open(
        path: &Path,
        plan: Plan,
        baseline: Option<Baseline>,
        resume: bool,
    ) -> Result<Folder> {
        let shown = path.display();
        let taken = format!("{shown} already holds results; choose another --out");
        ensure!(path.join(JOURNAL).exists() || !path.join(SUMMARY).exists(), taken);
        fs::create_dir_all(path).with_context(|| format!("making {shown}"))?;
        let (journal, past) = Journal::open(path)?;
        let mut book =
            Book { journal, entries: BTreeMap::new(), quota: Quota::default(), not_in_summary: 0 };
        let mut earlier_time = Duration::ZERO;
        if let Some(past) = past {
            ensure!(resume, "{taken}, or go on with `run --resume`");
            if let Some(what) = past.plan.difference(&plan) {
                bail!("cannot resume {shown}: it ran {what}");
            }
            remove_litter(path, &past)?;
            earlier_time = past.time_spent;
            past.entries.into_iter().try_for_each(|entry| book.insert(&plan, entry))?;
        }
        let (path, book) = (path.to_owned(), Mutex::new(book));
        Ok(Folder { path, plan, baseline, earlier_time, opened: Instant::now(), book })
    }

    /// Marks the folder and its reports as unfinished.
    pub fn begin(&self) -> Result<()> {
        let mut book = self.book.lock();
        book.journal.append(self.time_spent(), &Event::Begin(self.plan.clone()))?;
        let summary = self.summary(&book, false, Vec::new());
        self.write_summary(&summary).and_then(|()| super::write_all(&self.path, &summary))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// By this sitting and the earlier ones.
    pub fn time_spent(&self) -> Duration {
        self.earlier_time + self.opened.elapsed()
    }

    pub fn entries(&self) -> Vec<Entry> {
        self.book.lock().entries.values().cloned().collect()
    }

    pub fn entry(&self, name: &str, seed: u64) -> Option<Entry> {
        self.book.lock().entries.get(&self.plan.place(name, seed)?).cloned()
    }

    /// Stores those of a run's files that the quota allows, and puts their paths in its entry. A
    /// file that cannot be stored becomes one of its reasons: the verdict is still worth having.
    pub fn store(&self, entry: &mut Entry, files: &impl Files) {
        let mut has_own_finding = false;
        for (index, finding) in entry.findings.iter_mut().enumerate() {
            if let Some(path) = self.book.lock().quota.stand_in(&entry.name, finding) {
                (finding.path, finding.capped) = (path, true);
                continue;
            }
            finding.path = self.free_path(|quota| quota.next_finding_path(&entry.name));
            match catch_panic(|| files.store_finding(index, &finding.path)) {
                Ok(()) => has_own_finding = true,
                Err(error) => {
                    let _ = fs::remove_dir_all(self.path.join(std::mem::take(&mut finding.path)));
                    entry.reasons.push(format!("the {} was not stored: {error:#}", finding.kind));
                }
            }
        }
        entry.detail = None;
        if has_own_finding || self.book.lock().quota.has_room_for_detail(entry) {
            match catch_panic(|| self.store_detail(&entry.name, files)) {
                Ok(path) => entry.detail = path,
                Err(error) => entry.reasons.push(format!("the details were not stored: {error:#}")),
            }
        }
    }

    fn store_detail(&self, name: &str, files: &impl Files) -> Result<Option<String>> {
        let Some(bytes) = files.detail()? else { return Ok(None) };
        let path = self.free_path(|quota| quota.next_detail_path(name));
        fs::create_dir_all(self.path.join(DETAILS))?;
        replace_file(&self.path.join(&path), &bytes)?;
        Ok(Some(path))
    }

    fn free_path(&self, mut next: impl FnMut(&mut Quota) -> String) -> String {
        let mut book = self.book.lock();
        let mut paths = std::iter::repeat_with(|| next(&mut book.quota));
        paths.find(|path| !self.path.join(path).exists()).expect("some number is free")
    }

    /// Enters a run for good, in place of any earlier one of its scenario and seed.
    pub fn add(&self, entry: Entry) -> Result<()> {
        let mut book = self.book.lock();
        // Even if the journal fails, the exit code must know of the run.
        book.insert(&self.plan, entry.clone())?;
        book.journal.append(self.time_spent(), &Event::Run(entry))?;
        book.not_in_summary += 1;
        if book.not_in_summary * SUMMARY_LAG >= book.entries.len() {
            self.write_summary(&self.summary(&book, false, Vec::new()))?;
            book.not_in_summary = 0;
        }
        Ok(())
    }

    /// Ends the sitting. The summary is returned even if it could not be written.
    pub fn end(&self, finished: bool, notes: Vec<String>) -> (Summary, Result<()>) {
        let mut book = self.book.lock();
        let mut findings = book.entries.values().flat_map(|entry| &entry.findings);
        if findings.any(|finding| !finding.is_stored()) {
            // Its parts may be what fills the disk. If they stay, `clean` removes them later.
            let _ = finding::remove_unused_shared(&self.path);
        }
        let event = Event::End { finished, notes: notes.clone() };
        let ended = book.journal.append(self.time_spent(), &event);
        let mut summary = self.summary(&book, finished && ended.is_ok(), notes);
        let reported = ended.and(super::write_all(&self.path, &summary));
        summary.finished &= reported.is_ok();
        let written = reported.and(self.write_summary(&summary));
        summary.finished &= written.is_ok();
        (summary, written)
    }

    fn summary(&self, book: &Book, finished: bool, notes: Vec<String>) -> Summary {
        let entries = book.entries.values().cloned().collect();
        let mut summary = Summary::new(&self.plan, entries, finished, notes);
        self.baseline.iter().for_each(|baseline| baseline.mark(&mut summary));
        summary
    }

    fn write_summary(&self, summary: &Summary) -> Result<()> {
        replace_file(&self.path.join(SUMMARY), &serde_json::to_vec_pretty(summary)?)
    }
}

impl Book {
    fn insert(&mut self, plan: &Plan, entry: Entry) -> Result<()> {
        let place = plan.place(&entry.name, entry.seed).context("a run is not in the plan")?;
        self.quota.count(&entry);
        self.entries.insert(place, entry);
        Ok(())
    }
}

/// The runs of any results folder: from its journal, or from its summary if only that was kept.
pub fn read_entries(path: &Path) -> Result<Vec<Entry>> {
    let summary = path.join(SUMMARY);
    if path.join(JOURNAL).exists() || !summary.exists() {
        return Ok(journal::read(path)?.entries);
    }
    let read = || anyhow::Ok(serde_json::from_slice::<Summary>(&fs::read(&summary)?)?.scenarios);
    read().with_context(|| format!("reading {}", summary.display()))
}

/// Removes what a dead run left in a results folder, and returns how many things that were.
pub fn tidy(path: &Path) -> Result<usize> {
    ensure!(path.join(JOURNAL).exists(), "{} holds no results", path.display());
    let (_lock, past) = Journal::open(path)?;
    past.map_or(Ok(0), |past| remove_litter(path, &past))
}

/// Litter has a name that we could have given it, and no line of the journal has that name.
fn remove_litter(path: &Path, past: &Past) -> Result<usize> {
    let named = past
        .entries
        .iter()
        .flat_map(|entry| entry.findings.iter().map(|finding| &finding.path).chain(&entry.detail));
    let named: HashSet<PathBuf> = named.map(|name| path.join(name)).collect();
    let stems: HashSet<String> = past.plan.scenarios.iter().map(|it| file_name(&it.name)).collect();
    let is_ours = |file: &Path| {
        let name = file.file_stem().and_then(|name| name.to_str()?.rsplit_once('-'));
        name.is_some_and(|(stem, number)| stems.contains(stem) && number.parse::<u64>().is_ok())
    };
    let mut removed = 0;
    for part in [FINDINGS, DETAILS] {
        for file in fs::read_dir(path.join(part)).into_iter().flatten() {
            let file = file?.path();
            if is_ours(&file) && !named.contains(&file) {
                let gone =
                    if file.is_dir() { fs::remove_dir_all(&file) } else { fs::remove_file(&file) };
                gone.with_context(|| format!("removing {}", file.display()))?;
                removed += 1;
            }
        }
    }
    Ok(removed + usize::from(finding::remove_unused_shared(path)? > 0))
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
