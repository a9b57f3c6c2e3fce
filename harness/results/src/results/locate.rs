//! From the path that a user typed to the finding that it means.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use super::layout::{folder_of, top_files};
use crate::stored::{FINDINGS, MANIFEST, notes};

const LISTED_MAX: usize = 20;

/// Returns the finding that a path means. The path may be a finding, a file in its folder, or a
/// results folder or report whose results hold just one finding.
pub fn locate_finding(typed: &Path) -> Result<PathBuf> {
    let folder = folder_of(typed, top_files().chain(notes::ALL).chain([MANIFEST]));
    let is_finding = |dir: &Path| fs::symlink_metadata(dir.join(MANIFEST)).is_ok();
    let is_results = top_files().any(|name| folder.join(name).exists());
    if is_finding(folder) || !is_results && !folder.ends_with(FINDINGS) {
        return Ok(folder.to_owned());
    }
    let parent = if is_results { folder.join(FINDINGS) } else { folder.to_owned() };
    let entries = fs::read_dir(parent).into_iter().flatten().flatten();
    let mut findings: Vec<PathBuf> = entries.map(|entry| entry.path()).collect();
    findings.retain(|dir| is_finding(dir));
    findings.sort();
    match &findings[..] {
        [] => bail!("{} holds results, but no finding", folder.display()),
        [only] => Ok(only.clone()),
        all => {
            let listed = all.iter().take(LISTED_MAX).map(|dir| format!("\n  {}", dir.display()));
            let listed: String = listed.collect();
            bail!("{} holds {} findings; give one of them:{listed}", folder.display(), all.len())
        }
    }
}
