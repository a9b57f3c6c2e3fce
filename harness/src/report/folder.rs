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
use parking_lot::{Mutex, RwLock};

use super::journal::{self, Event, JOURNAL, Journal, Past};
use super::quota::Quota;
use super::summary::{Entry, Summary};
use crate::campaign::{Baseline, Plan, Planned};
use crate::finding;
use crate::run::catch_panic;

pub const FINDINGS: &str = "findings";
pub const DETAILS: &str = "details";
/// Where folders go that were not given a path.
pub const DEFAULT_PARENT: &str = "results";
const SUMMARY: &str = "summary.json";
/// The files at the top of the folder that are replaced whole.
const REPORTS: [&str; 4] = [SUMMARY, "summary.md", "junit.xml", "report.html"];
/// Findings and details leave this much of the disk to the journal and the reports, and this many
/// times the journal's length besides.
const RESERVE_BYTES: u64 = 256 << 10;
const RESERVE_JOURNALS: u64 = 8;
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
    /// Read while a finding is stored, and written to sweep up after those that did not fit.
    storing: RwLock<()>,
    /// What a reader should know about the earlier sittings.
    inherited_note: Option<String>,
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
        mut plan: Plan,
        baseline: Option<Baseline>,
        resume: bool,
    ) -> Result<Folder> {
        let shown = path.display();
        let taken = format!("{shown} already holds results; choose another --out");
        let has_plan = fs::metadata(path.join(JOURNAL)).is_ok_and(|journal| journal.len() > 0);
        let foreign = REPORTS.into_iter().find(|name| path.join(name).symlink_metadata().is_ok());
        if let Some(name) = foreign.filter(|_| !has_plan) {
            bail!("{taken}, or move its {name} away");
        }
        fs::create_dir_all(path).with_context(|| format!("making {shown}"))?;
        let (journal, past) = Journal::open(path)?;
        let mut book =
            Book { journal, entries: BTreeMap::new(), quota: Quota::default(), not_in_summary: 0 };
        let (mut earlier_time, mut inherited_note) = (Duration::ZERO, None);
        if let Some(mut past) = past {
            ensure!(resume, "{taken}, or go on with `run --resume`");
            if let Some(what) = past.plan.difference(&plan) {
                bail!("cannot resume {shown}: it ran {what}; choose another --out");
            }
            plan.keep_builds_of(&past.plan);
            inherited_note =
                past.plan.scenarios.iter().any(Planned::is_of_first_release).then(|| {
                    "an earlier crashfarm began these results, so only the names of its scenarios \
                 could be compared, and not their files or the programs under test"
                        .to_owned()
                });
            forget_missing_files(path, &mut past.entries);
            remove_litter(path, &past)?;
            earlier_time = past.time_spent;
            past.entries.into_iter().try_for_each(|entry| book.insert(&plan, entry))?;
        }
        let (path, book) = (path.to_owned(), Mutex::new(book));
        let (opened, storing) = (Instant::now(), RwLock::default());
        Ok(Folder { path, plan, baseline, earlier_time, opened, book, storing, inherited_note })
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
            match self.store_finding(files, index, &finding.path) {
                Ok(()) => has_own_finding = true,
                Err(error) => {
                    finding.path.clear();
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

    /// A finding that fails leaves nothing behind, since its parts may be what fills the disk.
    fn store_finding(&self, files: &impl Files, index: usize, path: &str) -> Result<()> {
        let storing = self.storing.read();
        let stored = catch_panic(|| files.store_finding(index, path));
        let stored = stored.and_then(|()| self.check_reserve());
        if stored.is_err() {
            let _ = fs::remove_dir_all(self.path.join(path));
            drop(storing);
            self.sweep();
        }
        stored
    }

    /// Waits until no finding is being stored, and removes the parts that none uses.
    fn sweep(&self) {
        let _alone = self.storing.write();
        // If they stay, `clean` removes them later.
        let _ = finding::remove_unused_shared(&self.path);
    }

    fn check_reserve(&self) -> Result<()> {
        let disk = rustix::fs::statvfs(&self.path)?;
        let reserve =
            RESERVE_BYTES + RESERVE_JOURNALS * fs::metadata(self.path.join(JOURNAL))?.len();
        // Some network filesystems report no blocks at all.
        let has_room = disk.f_blocks == 0 || disk.f_bavail.saturating_mul(disk.f_frsize) >= reserve;
        ensure!(has_room, "the disk is nearly full, and the rest is kept for the reports");
        Ok(())
    }

    fn store_detail(&self, name: &str, files: &impl Files) -> Result<Option<String>> {
        let Some(bytes) = files.detail()? else { return Ok(None) };
        self.check_reserve()?;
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
        // Even if the journal fails, the exit code must know of the run.
        self.book.lock().insert(&self.plan, entry.clone())?;
        let event = Event::Run(entry);
        self.with_room(|book| book.journal.append(self.time_spent(), &event))?;
        self.with_room(|book| {
            book.not_in_summary += 1;
            if book.not_in_summary * SUMMARY_LAG >= book.entries.len() {
                self.write_summary(&self.summary(book, false, Vec::new()))?;
                book.not_in_summary = 0;
            }
            Ok(())
        })
    }

    /// Another run's finding can fill the disk for a moment. So a write that fails is tried once
    /// more, when no finding is being stored and those that did not fit are gone.
    fn with_room(&self, write: impl Fn(&mut Book) -> Result<()>) -> Result<()> {
        let first = write(&mut self.book.lock());
        first.or_else(|_| {
            let _alone = self.storing.write();
            let _ = finding::remove_unused_shared(&self.path);
            write(&mut self.book.lock())
        })
    }

    /// Ends the sitting. The summary is returned even if it could not be written.
    pub fn end(&self, finished: bool, mut notes: Vec<String>) -> (Summary, Result<()>) {
        let mut book = self.book.lock();
        notes.extend(self.inherited_note.clone());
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

/// The results folder that a path means: itself, or the one whose report or journal it is.
pub fn containing(path: &Path) -> &Path {
    let is_ours = |name: &str| path.file_name() == Some(name.as_ref());
    match path
        .parent()
        .filter(|_| path.is_file() && (is_ours(JOURNAL) || REPORTS.into_iter().any(is_ours)))
    {
        Some(parent) if parent == Path::new("") => Path::new("."),
        Some(parent) => parent,
        None => path,
    }
}

/// Clears the paths of files that have been deleted, so that a resumed night makes them again.
fn forget_missing_files(folder: &Path, entries: &mut [Entry]) {
    let mut is_complete = BTreeMap::new();
    for entry in entries {
        entry.detail.take_if(|detail| !folder.join(detail).is_file());
        for listed in entry.findings.iter_mut().filter(|listed| listed.is_stored()) {
            let look = |path: &String| finding::is_complete(&folder.join(path));
            if !*is_complete.entry(listed.path.clone()).or_insert_with_key(look) {
                (listed.path, listed.capped) = (String::new(), false);
            }
        }
    }
}

/// The runs of any results: from a folder's journal, or from a summary under any name.
pub fn read_entries(path: &Path) -> Result<Vec<Entry>> {
    let path = if path.extension() == Some("json".as_ref()) { path } else { containing(path) };
    let summary = if path.is_file() { path.to_owned() } else { path.join(SUMMARY) };
    if path.join(JOURNAL).exists() || !summary.exists() {
        return Ok(journal::read(path)?.entries);
    }
    let read = || anyhow::Ok(serde_json::from_slice::<Summary>(&fs::read(&summary)?)?.scenarios);
    read().with_context(|| format!("{} is not the summary.json of any results", summary.display()))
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
        let next = path
            .with_file_name(format!(".{}.next", path.file_name().unwrap_or_default().display()));
        let mut file = fs::File::create(&next)?;
        file.write_all(bytes)
            .and_then(|()| file.sync_all())
            .inspect_err(|_| drop(fs::remove_file(&next)))?;
        fs::rename(&next, path)?;
        fs::File::open(path.parent().unwrap_or(Path::new(".")))?.sync_all()
    };
    write().with_context(|| format!("writing {}", path.display()))
}
