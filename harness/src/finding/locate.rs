//! From the path that a user typed to the finding that it means.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use super::store::FINDINGS;
use super::{manifest, notes};

const LISTED_MAX: usize = 20;

/// A finding stands for itself, and so does any file in its folder. Results, or any report in
/// them, stand for their finding if they have just one.
pub fn locate(typed: &Path) -> Result<PathBuf> {
    let name = typed.file_name().and_then(|name| name.to_str()).unwrap_or_default();
    let reports = ["summary.json", "summary.md", "report.html", "junit.xml", "journal.jsonl"];
    let is_known = name == manifest::FILE || notes::ALL.contains(&name) || reports.contains(&name);
    let folder = match typed.parent().filter(|_| is_known && typed.is_file()) {
        Some(parent) if parent == Path::new("") => Path::new("."),
        Some(parent) => parent,
        None => typed,
    };
    let is_finding = |dir: &Path| fs::symlink_metadata(dir.join(manifest::FILE)).is_ok();
    let is_results = reports.iter().any(|report| folder.join(report).exists());
    if is_finding(folder) || !is_results && name != FINDINGS {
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
