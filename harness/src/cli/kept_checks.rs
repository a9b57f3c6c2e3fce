//! The results of checks that were given no `--out`, which the cache keeps for a while.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use crashfarm_image::Cache;
use crashfarm_results::{JOURNAL, ResultsFolder};

const FOLDER: &str = "checks";
/// The results of this many checks that found something are kept.
const KEPT_MAX: usize = 20;

/// A path for new results. The oldest ones beside it are removed.
pub fn new_path(cache: &Cache) -> Result<PathBuf> {
    let parent = cache.folder(FOLDER)?;
    ours_in(&parent).iter().rev().skip(KEPT_MAX).for_each(|path| drop(fs::remove_dir_all(path)));
    Ok(parent.join(ResultsFolder::default_path().file_name().unwrap_or_default()))
}

/// Removes them all, and counts them.
pub fn remove_all(cache: &Cache) -> Result<usize> {
    let parent = cache.dir().join(FOLDER);
    let all = ours_in(&parent);
    for path in &all {
        fs::remove_dir_all(path).with_context(|| format!("cannot remove {}", path.display()))?;
    }
    // It stays if somebody else's files are in it.
    let _ = fs::remove_dir(parent);
    Ok(all.len())
}

/// The folders that crashfarm has both named and filled, the oldest first.
fn ours_in(parent: &Path) -> BTreeSet<PathBuf> {
    let all = fs::read_dir(parent).into_iter().flatten().flatten().map(|entry| entry.path());
    all.filter(|path| ResultsFolder::has_default_name(path) && path.join(JOURNAL).is_file())
        .collect()
}
