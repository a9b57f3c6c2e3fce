//! `crashfarm history`.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use crashfarm_config::atomic_file::write_atomically;
use crashfarm_core::text::count;
use crashfarm_results::report::{Night, render_history};
use crashfarm_results::{SUMMARY, Summary};

use super::status::Failure;
use crate::console::say;

const FILES: [&str; 2] = ["history.md", "history.html"];

#[derive(Args)]
pub struct Arguments {
    /// The results of each night, or their summary.json, or a folder of such results
    #[arg(value_name = "RESULTS", required = true)]
    results: Vec<PathBuf>,
    /// Where history.html and history.md go
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
}

pub fn history(Arguments { results, out }: &Arguments) -> Result<(), Failure> {
    let nights = read(results, out).map_err(Failure::Usage)?;
    let number = count(nights.len(), "night");
    fs::create_dir_all(out).with_context(|| format!("making {}", out.display()))?;
    for (name, text) in FILES.into_iter().zip(render_history(nights)) {
        write_atomically(&out.join(name), |file| Ok(file.write_all(text.as_bytes())?))?;
    }
    say(&format!("Wrote the history of {number} to {}", out.join(FILES[1]).display()));
    Ok(())
}

fn read(results: &[PathBuf], out: &Path) -> Result<Vec<Night>> {
    let (mut nights, mut seen) = (Vec::new(), BTreeSet::new());
    // A pattern such as `nights/*` also matches the last history.
    let is_history = |path: &Path| {
        FILES.iter().any(|it| path.ends_with(it)) || path == out && summaries_in(out).is_err()
    };
    for path in results.iter().filter(|it| !is_history(it)) {
        for file in summaries_in(path)? {
            let whole = file.canonicalize()?;
            let named = whole.parent().filter(|_| whole.ends_with(SUMMARY)).unwrap_or(&whole);
            let name = named.file_name().unwrap_or_default().to_string_lossy().into_owned();
            if seen.insert(whole) {
                nights.push(Night::new(name, Summary::read(&file)?));
            }
        }
    }
    ensure!(!nights.is_empty(), "there are no results in what was given");
    Ok(nights)
}

fn summaries_in(path: &Path) -> Result<Vec<PathBuf>> {
    if let Some(file) = [path.to_owned(), path.join(SUMMARY)].into_iter().find(|it| it.is_file()) {
        return Ok(vec![file]);
    }
    let entries = fs::read_dir(path).with_context(|| format!("reading {}", path.display()))?;
    let files = entries.flatten().map(|it| it.path().join(SUMMARY)).filter(|it| it.is_file());
    let files = BTreeSet::from_iter(files);
    ensure!(!files.is_empty(), "neither {} nor any folder in it has a {SUMMARY}", path.display());
    Ok(Vec::from_iter(files))
}
