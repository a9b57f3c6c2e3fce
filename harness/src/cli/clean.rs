//! `crashfarm clean`. It removes no results but those in the cache.

use std::fs;
use std::path::PathBuf;

use clap::Args;
use crashfarm_core::text::count;
use crashfarm_image::Cache;
use crashfarm_results as results;
use crashfarm_results::{DEFAULT_PARENT, JOURNAL};

use super::kept_checks;
use super::status::Failure;
use crate::console::say;

#[derive(Args)]
pub struct Arguments {
    /// Results folders from which to remove half-written files [default: those under results/]
    #[arg(value_name = "DIR")]
    folders: Vec<PathBuf>,
}

pub fn clean(arguments: &Arguments) -> Result<(), Failure> {
    let tidy = |path: &PathBuf| {
        let removed = results::tidy(path)?;
        if removed > 0 {
            say(&format!("Removed {} from {}", count(removed, "leftover"), path.display()));
        }
        anyhow::Ok(())
    };
    arguments.folders.iter().try_for_each(tidy).map_err(Failure::Usage)?;
    if arguments.folders.is_empty() {
        let found = fs::read_dir(DEFAULT_PARENT).into_iter().flatten().flatten();
        for path in found.map(|file| file.path()).filter(|path| path.join(JOURNAL).exists()) {
            tidy(&path).unwrap_or_else(|error| say(&format!("Left alone: {error:#}")));
        }
    }
    let cache = Cache::open()?;
    let (mib, checks) = (cache.clean()? >> 20, kept_checks::remove_all(&cache)?);
    let checks = if checks == 0 {
        String::new()
    } else {
        format!(", and the results of {}", count(checks, "check"))
    };
    say(&format!("Removed {mib} MiB from {}{checks}", cache.dir().display()));
    Ok(())
}
