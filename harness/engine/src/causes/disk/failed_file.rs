//! Which file of a state of disks has failed, by experiment on that state.
//!
//! What a missing sync loses has mostly never reached the disk, so no other state of the same cut has
//! it. The end of the recording does. A file has failed if the complaint goes away once it alone is
//! taken from there. It then holds later writes too, so those are allowed and not required.

use std::collections::BTreeSet;
use std::io::Read;
use std::sync::Arc;

use crashfarm_core::posix::Tree;
use crashfarm_core::text::names_file;
use crashfarm_core::{CrashCase, Finding, Violation};

use crate::causes::experiments::Experiments;
use crate::causes::posix_rerun::complaint_of;
use crate::models::StateFiles;

/// This many files are tried alone.
const FILES_MAX: usize = 16;

pub struct FailedFile {
    pub volume: usize,
    /// Within its volume.
    pub path: String,
    /// Whether its name has survived with none of its bytes, and whether it has not survived at all.
    pub is_blank: bool,
    pub is_missing: bool,
}

/// The file that has failed in a finding's state, of those that are suspects.
pub fn failed_file(
    experiments: &Experiments<'_>,
    finding: &Finding,
    is_suspect: impl Fn(usize, &str) -> bool,
) -> Option<FailedFile> {
    let case = &finding.case;
    let at_end = CrashCase {
        history: Arc::new(case.history.unanswered_after(case.history_cut())),
        ..case.with_state(case.recording.last_state())
    };
    let (crashed, end) = (experiments.files_of(case)?, experiments.files_of(&at_end)?);
    let with = |files: &[(usize, String)]| {
        let mut trees = crashed.trees.clone();
        files.iter().for_each(|(volume, path)| trees[*volume].graft(&end.trees[*volume], path));
        experiments.check_files(&at_end, StateFiles { trees, ..crashed.clone() })
    };
    let before = with(&[])?.into_iter().find(|it| it.kind == finding.violation.kind)?;

    let (mut suspects, complaint) = (Vec::new(), complaint_of(finding));
    for (volume, (crashed, end)) in crashed.trees.iter().zip(&end.trees).enumerate() {
        let paths = BTreeSet::from_iter(files(crashed).chain(files(end)));
        let differs =
            |path: &String| is_suspect(volume, path) && bytes(crashed, path) != bytes(end, path);
        suspects.extend(paths.into_iter().filter(differs).map(|path| (volume, path)));
    }
    suspects.sort_by_key(|(_, path)| !names_file(&complaint, path));
    let is_cure = |file: &&(usize, String)| {
        with(std::slice::from_ref(file)).is_some_and(|after| is_answered(&before, &after, &file.1))
    };
    let (volume, path) = suspects.iter().take(FILES_MAX).find(is_cure)?.clone();
    let found = bytes(&crashed.trees[volume], &path);
    let is_blank = found.as_ref().is_some_and(|it| it.iter().all(|&byte| byte == 0));
    Some(FailedFile { volume, path, is_blank, is_missing: found.is_none() })
}

fn files(tree: &Tree) -> impl Iterator<Item = String> {
    tree.walk().filter(|(_, inode)| !tree.node(*inode).is_folder()).map(|(path, _)| path)
}

fn bytes(tree: &Tree, path: &str) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    // A link has none.
    _ = tree.reader(tree.find(path)?).read_to_end(&mut bytes);
    Some(bytes)
}

/// Whether restoring a file has ended a violation, or that part of it which is about the file. Other
/// files may have failed too.
fn is_answered(before: &Violation, after: &[Violation], path: &str) -> bool {
    let same_kind = after.iter().find(|it| it.kind == before.kind);
    match (before.differences.first(), same_kind) {
        _ if after.is_empty() => true,
        (Some(row), Some(after)) => {
            after.difference_count < before.difference_count
                && after.differences.iter().all(|it| it.key != row.key)
        }
        _ => {
            let names = |it: &Violation| names_file(&it.to_string(), path);
            names(before) && !after.iter().any(names)
        }
    }
}
