//! `crashfarm probe`.

use std::time::Duration;

use anyhow::Context;
use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use crashfarm_agent::probe::{Method, Pattern};
use crashfarm_config::cancel::Cancel;
use crashfarm_config::settings::Filesystem;
use crashfarm_core::CacheMode;
use crashfarm_engine::EngineOptions;
use crashfarm_image::Cache;

use super::host::{GuestHost, default_options};
use super::status::{Failure, Status};
use crate::console::say;
use crate::probe::{Probe, SyncCase, table};

/// The limits of `--seconds`. All that is written in that time is recorded on the host's disk.
const SECONDS: std::ops::RangeInclusive<f64> = 0.01..=30.0;

#[derive(Args)]
pub struct Arguments {
    /// How long to time each row
    #[arg(long, default_value = "2", value_parser = seconds)]
    seconds: Duration,
    /// The filesystem
    #[arg(long, default_value = "ext4", value_parser = one_of(Filesystem::REAL, Filesystem::name))]
    fs: Filesystem,
    /// What the disk's write cache does in a power cut
    #[arg(long, default_value = "volatile", value_parser = one_of(CacheMode::ALL, CacheMode::name))]
    cache: CacheMode,
    /// Only these ways to sync [default: all]
    #[arg(long, value_delimiter = ',', value_parser = Method::NAMED.map(|(name, _)| name))]
    method: Vec<String>,
    /// Only these writes, or ways to grow the file [default: all]
    #[arg(long, value_delimiter = ',', value_parser = Pattern::NAMED.map(|(name, _)| name))]
    pattern: Vec<String>,
    #[command(flatten)]
    host: GuestHost,
}

pub fn probe(arguments: &Arguments, cancel: &Cancel) -> Result<Status, Failure> {
    let Arguments { seconds, fs, cache, .. } = *arguments;
    let images = Cache::open()?;
    let kernel = arguments.host.kernel(&images)?;
    let options =
        EngineOptions { fail_fast: true, shrink: Some(Duration::ZERO), ..default_options()? };
    let probe =
        Probe { engine: &arguments.host.engine(images, kernel, options)?, cancel, fs, cache };
    say(&format!(
        "{fs} on a {cache} disk, {seconds:?} for each row.\n\
         The rates are those of the virtual disk and this host's CPU, not of any real device."
    ));
    let (growths, overwrites): (Vec<_>, Vec<_>) = chosen(&Pattern::NAMED, &arguments.pattern)
        .partition(|(_, pattern)| matches!(pattern, Pattern::Grow(_)));
    let methods = || chosen(&Method::NAMED, &arguments.method).map(|(name, _)| name);
    let row = |sync_case: SyncCase, refused| {
        let measured = probe.measure(sync_case, seconds);
        measured
            .map(|(rate, survival)| say(&table::row(sync_case, &rate, survival, refused)))
            .with_context(|| format!("probing {} with {}", sync_case.method, sync_case.pattern))
    };

    if !overwrites.is_empty() {
        say(&format!("\n{}", table::overwriting()));
    }
    for method in methods() {
        for &(pattern, _) in &overwrites {
            row(SyncCase { method, pattern }, None)?;
        }
    }
    if !growths.is_empty() {
        say(&format!("\n{}", table::growing()));
    }
    for (pattern, _) in growths {
        let refused = probe.on_full_disk(pattern).with_context(|| format!("probing {pattern}"))?;
        for method in methods() {
            row(SyncCase { method, pattern }, Some(refused))?;
        }
    }
    Ok(Status::AsExpected)
}

/// Returns the entries that have one of `names`, or all if there are no names.
fn chosen<T: Copy>(
    all: &[(&'static str, T)],
    names: &[String],
) -> impl Iterator<Item = (&'static str, T)> {
    all.iter().copied().filter(|(name, _)| names.is_empty() || names.iter().any(|own| own == name))
}

fn seconds(text: &str) -> Result<Duration, String> {
    let seconds = text.parse().ok().filter(|seconds| SECONDS.contains(seconds));
    let hint = || format!("expected a number from {} to {}", SECONDS.start(), SECONDS.end());
    seconds.map(Duration::from_secs_f64).ok_or_else(hint)
}

pub fn one_of<T: Copy + Send + Sync + 'static, const N: usize>(
    all: [T; N],
    name: fn(T) -> &'static str,
) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(all.map(name)).map(move |word| {
        all.into_iter().find(|&value| name(value) == word).expect("clap has checked the word")
    })
}
