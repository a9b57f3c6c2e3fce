//! A results folder, written so that a crash or a full disk at any moment leaves it consistent.
//!
//! A run's files are stored first, then the journal names them, then the summary follows. The
//! summary says that it is unfinished until the last step of an invocation.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, bail, ensure};
use crashfarm_config::atomic_file::replace_file;
use crashfarm_config::panic::catch_panic;
use parking_lot::{Mutex, RwLock};

use super::attachments::Attachments;
use super::gate::Gate;
use super::journal::{Journal, JournalEvent};
use super::layout::{
    DEFAULT_PARENT, DETAILS, JOURNAL, OUTPUT_EXTENSION, REPORTS, SUMMARY, top_files,
};
use super::plan::{PlannedScenario, RunPlan};
use super::quota::Quota;
use super::summary::{RunEntry, Summary};
use super::tidy::{forget_missing_files, remove_leftovers};
use crate::stored;

/// Findings and details leave this much of the disk to the journal and the reports, and this many
/// times the journal's length besides.
const RESERVE_BYTES: u64 = 256 << 10;
const RESERVE_JOURNALS: u64 = 8;
/// The summary is written again once one entry in this many is not in it. So it is current in a
/// short run, and a long one writes each entry about this often, however many there are.
const SUMMARY_LAG: usize = 100;

/// Where the files of one run come from.
pub trait RunFiles {
    /// Puts the entry's `index`th finding at `path`, which is relative to the folder.
    fn store_finding(&self, index: usize, path: &str) -> Result<()>;
    fn detail(&self) -> Result<Option<Vec<u8>>>;
    /// What the workload printed, if it keeps that.
    fn output(&self) -> &[u8];
}

/// Makes the text of each of the [`REPORTS`] from a summary and the folder's other files.
pub type Renderer = fn(&Summary, &Attachments) -> [String; 3];

/// A results folder that is open for writing. Runs on several threads may share it.
pub struct ResultsFolder {
    path: PathBuf,
    plan: RunPlan,
    gate: Gate,
    render: Renderer,
    earlier_time: Duration,
    opened: Instant,
    state: Mutex<FolderState>,
    /// Held shared while a finding is stored, and exclusively to remove unused parts.
    storing: RwLock<()>,
    /// A note for the reports about the earlier invocations.
    inherited_note: Option<String>,
}

struct FolderState {
    journal: Journal,
    /// The runs so far, by their place in the plan.
    entries: BTreeMap<(usize, u64), RunEntry>,
    quota: Quota,
    not_in_summary: usize,
}

impl ResultsFolder {
    /// Returns a path under `results/` that no other invocation has.
    pub fn default_path() -> PathBuf {
        let now = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
        Path::new(DEFAULT_PARENT).join(format!("{}-{}", now.replace(':', ""), std::process::id()))
    }

    /// Whether a folder has a name that `default_path` gives.
    pub fn has_default_name(path: &Path) -> bool {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let shape = name.replace(|it: char| it.is_ascii_digit(), "0");
        shape
            .strip_prefix("0000-00-00T000000Z-0")
            .is_some_and(|rest| rest.bytes().all(|it| it == b'0'))
    }

    /// Opens or makes the folder. Earlier results are never overwritten: they are continued if
    /// `resume` is set and they have this plan, and are otherwise an error.
    pub fn open(
        path: &Path,
        mut plan: RunPlan,
        gate: Gate,
        render: Renderer,
        resume: bool,
    ) -> Result<ResultsFolder> {
        let shown = path.display();
        let taken = format!("{shown} already holds results; choose another --out");
        let has_plan = fs::metadata(path.join(JOURNAL)).is_ok_and(|journal| journal.len() > 0);
        let foreign =
            top_files().find(|name| *name != JOURNAL && path.join(name).symlink_metadata().is_ok());
        if let Some(name) = foreign.filter(|_| !has_plan) {
            bail!("{taken}, or move its {name} away");
        }
        fs::create_dir_all(path).with_context(|| format!("making {shown}"))?;
        let (journal, past) = Journal::open(path)?;
        let mut state = FolderState {
            journal,
            entries: BTreeMap::new(),
            quota: Quota::default(),
            not_in_summary: 0,
        };
        let (mut earlier_time, mut inherited_note) = (Duration::ZERO, None);
        if let Some(mut past) = past {
            ensure!(resume, "{taken}, or go on with `run --resume`");
            if let Some(what) = past.plan.difference(&plan) {
                bail!("cannot resume {shown}: it ran {what}; choose another --out");
            }
            plan.keep_facts_of(&past.plan);
            inherited_note =
                past.plan.scenarios.iter().any(PlannedScenario::is_of_first_release).then(|| {
                    "an earlier crashfarm began these results, so only the names of its scenarios \
                     could be compared, and not their files or the programs under test"
                        .to_owned()
                });
            forget_missing_files(path, &mut past.entries);
            remove_leftovers(path, &past)?;
            earlier_time = past.time_spent;
            past.entries.into_iter().try_for_each(|entry| state.insert(&plan, entry))?;
        }
        let (path, state) = (path.to_owned(), Mutex::new(state));
        let (opened, storing) = (Instant::now(), RwLock::default());
        Ok(ResultsFolder {
            path,
            plan,
            gate,
            render,
            earlier_time,
            opened,
            state,
            storing,
            inherited_note,
        })
    }

    /// Marks the folder and its reports as unfinished.
    pub fn begin(&self) -> Result<()> {
        self.begin_journal()?;
        let state = self.state.lock();
        let summary = self.summary(&state, false, Vec::new());
        self.write_summary(&summary).and_then(|()| self.write_reports(&summary))
    }

    /// The same, for results that nobody looks at before their end.
    pub fn begin_journal(&self) -> Result<()> {
        self.state.lock().journal.append(self.time_spent(), &JournalEvent::Begin(self.plan.clone()))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn plan(&self) -> &RunPlan {
        &self.plan
    }

    /// Returns the time spent by this invocation and the earlier ones.
    pub fn time_spent(&self) -> Duration {
        self.earlier_time + self.opened.elapsed()
    }

    /// Returns the runs so far, as the gate judges them.
    pub fn entries(&self) -> Vec<RunEntry> {
        self.state.lock().entries.values().map(|entry| self.judged(entry)).collect()
    }

    /// Returns a run as the gate judges it.
    pub fn judged(&self, entry: &RunEntry) -> RunEntry {
        self.gate.judge(&self.plan, entry.clone())
    }

    /// Returns a run as it ended.
    pub fn entry(&self, name: &str, seed: u64) -> Option<RunEntry> {
        self.state.lock().entries.get(&self.plan.place(name, seed)?).cloned()
    }

    /// Stores those of a run's files that the quota allows, and puts their paths in its entry. A
    /// file that cannot be stored becomes one of its reasons: the verdict is still worth having.
    pub fn store(&self, entry: &mut RunEntry, files: &impl RunFiles) {
        let mut has_own_finding = false;
        for (index, finding) in entry.findings.iter_mut().enumerate() {
            if let Some(path) = self.state.lock().quota.similar_stored(&entry.name, finding) {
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
        if has_own_finding || self.state.lock().quota.has_room_for_detail(entry) {
            match catch_panic(|| self.store_detail(&entry.name, files)) {
                Ok(path) => entry.detail = path,
                Err(error) => entry.reasons.push(format!("the details were not stored: {error:#}")),
            }
        }
    }

    /// Stores one finding. A failure leaves nothing behind, since its parts may be what fills the
    /// disk.
    fn store_finding(&self, files: &impl RunFiles, index: usize, path: &str) -> Result<()> {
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
        let _ = stored::remove_unused_shared(&self.path);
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

    fn store_detail(&self, name: &str, files: &impl RunFiles) -> Result<Option<String>> {
        let Some(bytes) = files.detail()? else { return Ok(None) };
        self.check_reserve()?;
        let path = self.free_path(|quota| quota.next_detail_path(name));
        fs::create_dir_all(self.path.join(DETAILS))?;
        replace_file(&self.path.join(&path), &bytes)?;
        if !files.output().is_empty() {
            replace_file(&self.path.join(&path).with_extension(OUTPUT_EXTENSION), files.output())?;
        }
        Ok(Some(path))
    }

    fn free_path(&self, mut next: impl FnMut(&mut Quota) -> String) -> String {
        let mut state = self.state.lock();
        let mut paths = std::iter::repeat_with(|| next(&mut state.quota));
        paths.find(|path| !self.path.join(path).exists()).expect("some number is free")
    }

    /// Adds a run to the journal, in place of any earlier one of its scenario and seed.
    pub fn add(&self, entry: RunEntry) -> Result<()> {
        // Even if the journal fails, the exit code must know of the run.
        self.state.lock().insert(&self.plan, entry.clone())?;
        let event = JournalEvent::Run(entry.into());
        self.retry_after_sweep(|state| state.journal.append(self.time_spent(), &event))?;
        self.retry_after_sweep(|state| {
            state.not_in_summary += 1;
            if state.not_in_summary * SUMMARY_LAG >= state.entries.len() {
                self.write_summary(&self.summary(state, false, Vec::new()))?;
                state.not_in_summary = 0;
            }
            Ok(())
        })
    }

    /// Another run's finding can fill the disk for a moment. So a write that fails is tried once
    /// more, when no finding is being stored and those that did not fit are gone.
    fn retry_after_sweep(&self, write: impl Fn(&mut FolderState) -> Result<()>) -> Result<()> {
        let first = write(&mut self.state.lock());
        first.or_else(|_| {
            let _alone = self.storing.write();
            let _ = stored::remove_unused_shared(&self.path);
            write(&mut self.state.lock())
        })
    }

    /// Ends the invocation. The summary is returned even if it could not be written.
    pub fn end(&self, finished: bool, mut notes: Vec<String>) -> (Summary, Result<()>) {
        let mut state = self.state.lock();
        notes.extend(self.inherited_note.clone());
        let event = JournalEvent::End { finished, notes: notes.clone() };
        let ended = state.journal.append(self.time_spent(), &event);
        let mut summary = self.summary(&state, finished && ended.is_ok(), notes);
        let reported = ended.and(self.write_reports(&summary));
        summary.finished &= reported.is_ok();
        let written = reported.and(self.write_summary(&summary));
        summary.finished &= written.is_ok();
        (summary, written)
    }

    fn summary(&self, state: &FolderState, finished: bool, notes: Vec<String>) -> Summary {
        self.gate.summary(&self.plan, state.entries.values().cloned(), finished, notes)
    }

    fn write_reports(&self, summary: &Summary) -> Result<()> {
        write_reports(&self.path, summary, self.render)
    }

    fn write_summary(&self, summary: &Summary) -> Result<()> {
        write_summary(&self.path, summary)
    }
}

pub(super) fn write_reports(folder: &Path, summary: &Summary, render: Renderer) -> Result<()> {
    let mut reports = REPORTS.into_iter().zip(render(summary, &Attachments::new(folder)?));
    reports.try_for_each(|(name, text)| replace_file(&folder.join(name), text.as_bytes()))
}

pub(super) fn write_summary(folder: &Path, summary: &Summary) -> Result<()> {
    replace_file(&folder.join(SUMMARY), &serde_json::to_vec_pretty(summary)?)
}

impl FolderState {
    fn insert(&mut self, plan: &RunPlan, entry: RunEntry) -> Result<()> {
        let place = plan.place(&entry.name, entry.seed).context("a run is not in the plan")?;
        self.quota.count(&entry);
        self.entries.insert(place, entry);
        Ok(())
    }
}
