//! Learning, with no crash, how large a value the target takes.

use std::cell::Cell;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use crashfarm_config::settings::CrashBy;
use crashfarm_config::yaml::Span;
use crashfarm_core::{Position, Reason};
use crashfarm_machine::Session;
use crashfarm_scenario::workload::CHOSEN_BYTES_MAX;

use super::dry_run::{check_uncrashed, dry_run, work};
use crate::prepared::PreparedScenario;
use crate::record;
use crate::record::{Purpose, Ready, WorkloadOptions};
use crate::run::Run;

/// The sizes that are tried, in bytes. Each of the lower ones fits a common size of buffer.
const SIZES: [u64; 4] = [CHOSEN_BYTES_MAX, 60_000, 4_000, 200];
/// A recording writes about ten of the largest values, and a store may write each a few times.
const VOLUME_BYTES_PER_VALUE_BYTE: u64 = 32;
const PROBE_OPS: u64 = 12;
/// A probe may take this much longer, for an operation or for its dump, than it took to start and
/// dump the empty target. Beyond that, large values would cost more states than they are worth.
const SLOWDOWN_MAX: Duration = Duration::from_millis(2500);
/// A probe may write this many times its value's size, and `WRITTEN_BYTES_FREE`, to the disks. A
/// target that rewrites all its data for each operation would make a recording of gigabytes.
const WRITTEN_FACTOR_MAX: u64 = 10;
const WRITTEN_BYTES_FREE: u64 = 4 << 20;

/// It learns the largest value that a run's target takes, when it is first asked.
#[derive(Default)]
pub struct ValueLimits(OnceLock<Result<ValueLimit, Reason>>);

struct ValueLimit {
    /// `None` if it takes only the small ones.
    bytes: Option<u64>,
    /// The next size up, and what went wrong with it.
    refusal: Option<(u64, String)>,
}

impl ValueLimits {
    /// `None` if the target takes only small values.
    pub fn bytes_max(&self, run: &Run<'_>) -> Result<Option<u64>> {
        Ok(self.0.get_or_init(|| Ok(learn(run)?)).as_ref().map_err(Reason::clone)?.bytes)
    }

    /// Tells the user if the limit is lower than it could be. Only once a recording has worked is it
    /// known that large values failed for their size, and not like all others.
    pub fn tell(&self, run: &Run<'_>) {
        if let Some(Ok(ValueLimit { bytes, refusal: Some((size, why)) })) = self.0.get() {
            let limit = bytes.map_or("small".to_owned(), |bytes| format!("to {bytes} bytes"));
            run.log.note(format!(
                "values were kept {limit}: with {size} bytes and no crash, {why}; \
                 `value_size` sets their size by hand"
            ));
        }
    }
}

fn learn(run: &Run<'_>) -> Result<ValueLimit> {
    let smallest = run.scenario.volumes.values().map(|volume| volume.size.0).min();
    let fits = |size: &u64| Some(size * VOLUME_BYTES_PER_VALUE_BYTE) <= smallest;
    let mut refusal = None;
    for size in SIZES.into_iter().filter(fits) {
        match try_size(run, size)? {
            Ok(()) => return Ok(ValueLimit { bytes: Some(size), refusal }),
            Err(error) => refusal = Some((size, why_too_large(error)?)),
        }
    }
    Ok(ValueLimit { bytes: None, refusal })
}

/// The outer error is one that no smaller size would avoid, as of a target that does not start.
fn try_size(run: &Run<'_>, size: u64) -> Result<Result<()>> {
    let mut options = WorkloadOptions::of_dry_run(run.scenario, run.seed);
    options.conditions.value_bytes_max = Some(size);
    let few = WorkloadOptions { purpose: Purpose::SizeProbe, ops_max: PROBE_OPS, ..options };
    let (prepared, has_started) = (run.prepared, Cell::new(false));
    let probed = run.log.with_retries(|| {
        prepared.machines.with_session("trying large values", &run.base, false, |session| {
            let began = Instant::now();
            let ready = record::begin(prepared, session, &few)?;
            has_started.set(true);
            probe(prepared, session, (ready, began.elapsed()), few, size)
        })
    });
    // Any other recording checks itself, and is made again with small values if it must be.
    let needs_dry_run =
        run.scenario.has_harmful_fault() || run.scenario.crash.by != CrashBy::PowerCut;
    match probed {
        Err(error) if !has_started.get() => Err(error),
        Ok(()) if needs_dry_run => Ok(dry_run(run, options).map(drop)),
        probed => Ok(probed),
    }
}

fn probe(
    prepared: &PreparedScenario<'_>,
    session: &mut Session,
    (mut ready, start_time): (Ready, Duration),
    options: WorkloadOptions<'_>,
    size: u64,
) -> Result<()> {
    let allowed = Span(Duration::from_millis((start_time + SLOWDOWN_MAX).as_millis() as u64));
    // The first operation may have to wait for its program to start.
    session.timeouts.op = session.timeouts.op.min(Span(allowed.0 * 3));
    session.timeouts.check = session.timeouts.check.min(allowed);

    let before = session.recorder().counts().written_bytes;
    let written_max = WRITTEN_FACTOR_MAX * size + WRITTEN_BYTES_FREE;
    session.recorder().refuse_writes_beyond(before + written_max);
    let history = work(prepared, session, &mut ready, options);
    ensure!(
        session.recorder().counts().written_bytes - before <= written_max,
        Reason::WorkloadFailed(format!("a few operations wrote over {} MiB", written_max >> 20))
    );
    let history = history?;
    let refused = history.ops.len() as u64 - history.acks_before(Position::END);
    ensure!(
        refused == 0,
        Reason::WorkloadFailed(format!("{refused} writes were not acknowledged"))
    );
    check_uncrashed(prepared, session, &mut ready, &history).map(drop)
}

/// The first line of what the target did wrong with large values. Any other error is passed on.
pub fn why_too_large(error: anyhow::Error) -> Result<String> {
    let text = match error.downcast::<Reason>()? {
        Reason::FailsWithoutCrash(text) | Reason::WorkloadFailed(text) => text,
        Reason::WrongAnswers(_) => "the target answered one request more than once".to_owned(),
        reason @ (Reason::NothingAcknowledged(_) | Reason::NoFileChanged) => reason.to_string(),
        other => return Err(other.into()),
    };
    Ok(text.lines().next().unwrap_or_default().to_owned())
}
