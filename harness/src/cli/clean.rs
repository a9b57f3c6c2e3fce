//! `crashfarm clean`. It never removes a result.

use std::fs;
use std::path::PathBuf;

use clap::Args;
use crashfarm_core::text::count;
use crashfarm_image::Cache;

use super::status::Failure;
use crate::console::say;
use crate::results::{self, DEFAULT_PARENT, JOURNAL};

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
    say(&format!("Removed {} MiB from {}", cache.clean()? >> 20, cache.dir().display()));
    Ok(())
}
