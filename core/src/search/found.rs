//! A cause that the search has found: which further flaws belong to it, and its sites.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{CauseSearch, calls_of, has_early_read};
use crate::call::Caller;
use crate::case::{FailingCase, Phase};
use crate::cause::{CauseKind, Diagnosis, Site};
use crate::posix::gap::Gap;
use crate::posix::{CallRecording, FixResult, Flaw, ForcedSync, MissingSync, Step, Story, steps};
use crate::text::{one_line, pattern};

/// A finding lists this many of the sites at which no state has failed.
const OTHER_SITES_MAX: usize = 100;
const EARLY_READ: &str = "The write is synced before its own ack, but another client can read it \
    sooner. If reads promise nothing, set `promise_reads: false`, or print no `@read`.\n";
const TRAP_LEFT: &str = "Recovery shows the right data, but what the crash left harms later work.\n\
    Fix: have recovery remove or repair it.";

pub struct FoundCause {
    /// The state from which shrinking began.
    pub found: FailingCase,
    /// The state in which nothing is lost that need not be.
    pub least: FailingCase,
    /// Its text is the calls that matter, and the fix.
    pub diagnosis: Diagnosis,
    /// What stands for it on any night: the call and its file, or the commit that several files
    /// must precede.
    pub family: String,
    pub sites: Vec<Site>,
    /// The indexes of the examples that fail for this cause.
    pub examples: Vec<usize>,
    /// The syncs with which a guest can mend it. Empty if there are none.
    pub forced_syncs: Vec<ForcedSync>,
    /// Whether every state that was tried passes with its syncs, and those of the other causes.
    pub is_fix_safe: bool,
    /// The flaws that it stands for. The first is that of `least`.
    pub(super) suspects: Vec<Suspect>,
    pub(super) syncs: Vec<MissingSync>,
    /// Whether it has turned out to concern any file that the command treats alike.
    pub(super) is_of_any_file: bool,
}

/// The flaw of one shrunk state.
pub(super) struct Suspect {
    pub flaw: Flaw,
    pub kind: CauseKind,
    /// The call to blame.
    pub step: Option<Step>,
    /// What stands for its file, and the path of that.
    pub file: String,
    pub path: Option<String>,
    /// The change of another file's name that it must precede, if that is its flaw.
    pub commit: Option<String>,
    pub sync: Option<MissingSync>,
    /// Whether it is a lost call within a rewrite in place, where a kill fails too.
    pub is_within_rewrite: bool,
}

impl Suspect {
    /// Whether the same function makes both calls, in the same way.
    fn is_same_code(&self, other: &Suspect) -> bool {
        let code = |step: &Step| {
            let by = step.by.as_deref().map(|by| Arc::new(Caller { line: None, ..by.clone() }));
            Step { by, during: None, ..step.on_any_file() }
        };
        self.step.as_ref().zip(other.step.as_ref()).is_none_or(|(ours, step)| {
            // Making, emptying and writing a file in place are one mistake.
            let is_in_place = |it: &Suspect| matches!(it.flaw, Flaw::BadMoment(_, Gap::InPlace(_)));
            let verb = if is_in_place(self) && step.verb.contains("write") {
                step.verb
            } else {
                ours.verb
            };
            Step { verb, ..code(ours) }.covers(step)
        })
    }

    fn has_function(&self) -> bool {
        self.step.iter().flat_map(|it| &it.by).any(|by| by.function.is_some())
    }

    /// Whether its flaw is that this file is written in place.
    pub fn rewrites(&self, path: &Option<String>) -> bool {
        matches!(self.flaw, Flaw::BadMoment(_, Gap::InPlace(_))) && self.path == *path
    }

    pub fn family(&self) -> String {
        let Some(Step { verb, by, .. }) = &self.step else { return self.file.clone() };
        let function = by.iter().flat_map(|by| &by.function).map(|it| format!(" in {it}"));
        let own = || format!("{verb} {}{}", self.file, String::from_iter(function));
        self.commit.clone().unwrap_or_else(own)
    }
}

impl FoundCause {
    /// Whether recovery cannot handle a part of one write.
    pub fn is_tear(&self) -> bool {
        self.suspects.iter().any(|it| matches!(it.flaw, Flaw::Torn(_)))
    }

    /// Whether a path within a volume is like that of one of its files, or lies below that.
    pub fn concerns(&self, volume: usize, path: &str) -> bool {
        let (path, mut files) = (pattern(path), self.suspects.iter().flat_map(|it| &it.step));
        let is_like = |own: &str| {
            path.strip_prefix(own).is_some_and(|it| it.is_empty() || it.starts_with('/'))
        };
        self.is_of_any_file
            || files.any(|it| it.file.as_ref().is_some_and(|it| it.0 == volume && is_like(&it.1)))
    }

    /// The other files for which a state has failed with this cause.
    pub fn other_paths(&self) -> Vec<String> {
        let paths = self.suspects.iter().flat_map(|it| &it.path);
        let others = paths.filter(|&it| Some(it) != self.diagnosis.cause.path.as_ref());
        Vec::from_iter(BTreeSet::from_iter(others.cloned()))
    }

    /// Whether one mistake explains this flaw too.
    pub(super) fn includes(&self, new: &Suspect) -> bool {
        // A call of no known function is like any, so it must not link two functions.
        let has_functions = self.suspects.iter().any(Suspect::has_function);
        self.suspects.iter().filter(|own| own.has_function() || !has_functions).any(|own| {
            // Writes in place can also overtake each other, which the same fix mends.
            own.rewrites(&new.path) && new.is_within_rewrite
                || own.kind == new.kind
                    && (own.commit.is_some() && own.commit == new.commit
                        || (own.file == new.file || own.path.is_some() && own.path == new.path)
                            && own.is_same_code(new))
        })
    }

    /// Whether the same code has made the same mistake with another file.
    pub(super) fn recurs_in(&self, new: &Suspect) -> bool {
        let own = &self.suspects[0];
        let moment = |it: &Suspect| it.sync.as_ref().map(|sync| sync.before.verb);
        own.kind == new.kind
            && new.step.is_some()
            && own.is_same_code(new)
            && moment(own) == moment(new)
    }

    /// The calls that matter, and the fix. `others` is how many other causes have one.
    pub(super) fn text(&self, story: &Story<'_>, trial: FixResult, others: usize) -> String {
        let (own, flaw) = (&self.suspects[0], self.suspects[0].flaw);
        let mut text = story.calls(flaw);
        let other =
            self.suspects.iter().flat_map(|it| &it.path).find(|&it| Some(it) != own.path.as_ref());
        if let (true, Some(other)) = (self.is_of_any_file, other) {
            text += &format!("Other files fare the same, such as {}.\n", one_line(other));
        }
        if has_early_read(&self.least.case) {
            text += EARLY_READ;
        }
        let is_recovery = matches!(self.least.case.phase, Phase::Recovery { .. });
        text += &match flaw {
            Flaw::BadMoment(..) if self.least.violation.needs_more_writes => TRAP_LEFT.to_owned(),
            Flaw::BadMoment(at, gap) => story.close_gap(at, gap, is_recovery),
            _ => story.fix(flaw, &self.syncs, trial, others),
        };
        text.trim_end().to_owned()
    }

    /// The sites at which states have failed, and then the others at which `recordings` show its
    /// flaw. Another seed may well fail at one of those.
    pub(super) fn list_sites(
        &self,
        given: &CauseSearch<'_>,
        recordings: &[Arc<CallRecording>],
    ) -> Vec<Site> {
        let story = given.story(&self.least.case);
        let words = |step: &Step| match &step.file {
            Some(_) if self.is_of_any_file => format!("{} any file", step.verb),
            Some((volume, path)) => format!("{} {}", step.verb, story.path(*volume, path)),
            None => step.verb.to_owned(),
        };
        let site = |step: &Step, before: Option<&Step>, failed| Site {
            call: words(step),
            function: step.by.as_ref().and_then(|by| by.function.clone()),
            during: step.during.map(str::to_owned),
            before: before.map(words),
            failed,
        };
        let own = self.suspects.iter().filter_map(|it| {
            Some(site(it.step.as_ref()?, it.sync.as_ref().map(|sync| &sync.before), true))
        });
        let own: BTreeSet<Site> = own.collect();
        let has_file = |step: &Step| {
            self.suspects.iter().flat_map(|it| &it.step).any(|it| it.file == step.file)
        };
        let commits = self.suspects.iter().filter(|it| it.commit.is_some()).flat_map(|it| &it.sync);
        let is_commit = |step: &Step| commits.clone().any(|sync| sync.before.covers(step));
        let mut others = BTreeSet::new();
        let own_recording = calls_of(&self.least.case);
        for recording in recordings.iter().chain([own_recording]).filter(|_| !self.syncs.is_empty())
        {
            let of_files = steps::unsynced_pairs(recording, has_file, |_| true);
            let of_commits =
                steps::unsynced_pairs(recording, |_| commits.clone().count() > 0, is_commit);
            let pairs = of_files.into_iter().chain(of_commits);
            others.extend(pairs.map(|(step, before)| site(step, Some(&before), false)));
        }
        // A call whose function could not be named must not stand for those of every function.
        let has_functions = own.iter().any(|it| it.function.is_some());
        others.retain(|it| {
            it.function.is_some() == has_functions && !own.iter().any(|own| own.is(it))
        });
        own.into_iter().chain(others.into_iter().take(OTHER_SITES_MAX)).collect()
    }
}
