//! Bringing a results folder and its journal back into agreement, after a crash or a deletion.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use crashfarm_config::atomic_file::STAGED_PREFIX;

use super::journal::{Journal, JournalContents};
use super::layout::{DETAILS, JOURNAL, OUTPUT_EXTENSION, file_name};
use super::summary::RunEntry;
use crate::stored;
use crate::stored::FINDINGS;

/// Removes what a killed run left in a results folder, and returns the number of items.
pub fn tidy(path: &Path) -> Result<usize> {
    ensure!(path.join(JOURNAL).exists(), "{} holds no results", path.display());
    let (_lock, past) = Journal::open(path)?;
    past.map_or(Ok(0), |past| remove_leftovers(path, &past))
}

/// Removes the files whose names crashfarm could have given them, and that the journal lacks.
pub(super) fn remove_leftovers(path: &Path, past: &JournalContents) -> Result<usize> {
    let named = past.entries.iter().flat_map(RunEntry::paths);
    let with_output = |file: PathBuf| [file.with_extension(OUTPUT_EXTENSION), file];
    let named: HashSet<PathBuf> = named.flat_map(|name| with_output(path.join(name))).collect();
    let stems: HashSet<String> = past.plan.scenarios.iter().map(|it| file_name(&it.name)).collect();
    let is_ours = |file: &Path| {
        let name = file.file_stem().and_then(|name| name.to_str()?.rsplit_once('-'));
        name.is_some_and(|(stem, number)| stems.contains(stem) && number.parse::<u64>().is_ok())
    };
    let mut removed = 0;
    for part in ["", FINDINGS, DETAILS] {
        for file in fs::read_dir(path.join(part)).into_iter().flatten() {
            let file = file?.path();
            let name = file.file_name().unwrap_or_default().to_string_lossy();
            if name.starts_with(STAGED_PREFIX)
                || !part.is_empty() && is_ours(&file) && !named.contains(&file)
            {
                let gone =
                    if file.is_dir() { fs::remove_dir_all(&file) } else { fs::remove_file(&file) };
                gone.with_context(|| format!("removing {}", file.display()))?;
                removed += 1;
            }
        }
    }
    Ok(removed + usize::from(stored::remove_unused_shared(path)? > 0))
}

/// Clears the paths of files that have been deleted, so that a resumed night makes them again.
pub(super) fn forget_missing_files(folder: &Path, entries: &mut [RunEntry]) {
    let mut is_complete = BTreeMap::new();
    for entry in entries {
        entry.detail.take_if(|detail| !folder.join(detail).is_file());
        for listed in entry.findings.iter_mut().filter(|listed| listed.is_stored()) {
            let look = |path: &String| stored::is_complete(&folder.join(path));
            if !*is_complete.entry(listed.path.clone()).or_insert_with_key(look) {
                (listed.path, listed.capped) = (String::new(), false);
            }
        }
    }
}
