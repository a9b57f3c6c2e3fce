//! Learning, with no crash, how large a value the target takes.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use crashfarm_core::{Conditions, Position, Reason, Seed, Volumes};

use super::options::{Purpose, WorkloadOptions};
use super::prepared::PreparedScenario;
use crate::settings::CrashBy;
use crate::yaml::Span;

/// The sizes that are tried, in bytes. Each of the lower ones fits a common size of buffer.
const SIZES: [u64; 4] = [1 << 20, 60_000, 4_000, 200];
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

/// The largest value that a target takes.
#[derive(Clone, Debug)]
pub struct ValueLimit {
    /// `None` if it takes only the small ones.
    pub bytes: Option<u64>,
    /// The next size up, and what went wrong with it.
    refusal: Option<(u64, String)>,
}

impl ValueLimit {
    /// What to tell the user, if the limit is lower than it could be.
    pub fn note(&self) -> Option<String> {
        let (size, why) = self.refusal.as_ref()?;
        let limit = self.bytes.map_or("small".to_owned(), |bytes| format!("to {bytes} bytes"));
        Some(format!(
            "values were kept {limit}: with {size} bytes and no crash, {why}; \
             `value_size` sets their size by hand"
        ))
    }
}

impl PreparedScenario<'_> {
    pub(super) fn learn_value_limit(&self, base: &Volumes, seed: Seed) -> Result<ValueLimit> {
        let smallest = self.scenario.volumes.values().map(|volume| volume.size.0).min();
        let fits = |size: &u64| Some(size * VOLUME_BYTES_PER_VALUE_BYTE) <= smallest;
        let mut refusal = None;
        for size in SIZES.into_iter().filter(fits) {
            match self.try_value_size(base, seed, size) {
                Ok(()) => return Ok(ValueLimit { bytes: Some(size), refusal }),
                Err(error) => refusal = Some((size, why_too_large(error)?)),
            }
        }
        Ok(ValueLimit { bytes: None, refusal })
    }

    fn try_value_size(&self, base: &Volumes, seed: Seed, size: u64) -> Result<()> {
        let conditions = Conditions { value_bytes_max: Some(size), ..Conditions::default() };
        let options = WorkloadOptions { conditions, ..self.dry_run_options(seed) };
        self.probe(
            base,
            WorkloadOptions { purpose: Purpose::SizeProbe, ops_max: PROBE_OPS, ..options },
            size,
        )?;
        // Any other recording checks itself, and is made again with small values if it must be.
        if self.scenario.has_harmful_fault() || self.scenario.crash.by != CrashBy::PowerCut {
            self.dry_run(base, options)?;
        }
        Ok(())
    }

    fn probe(&self, base: &Volumes, options: WorkloadOptions, size: u64) -> Result<()> {
        let (mut session, phase) = (self.open_sound(base, false)?, "trying large values");
        let began = Instant::now();
        let mut fresh =
            self.start_fresh(&session).map_err(|error| session.diagnose(phase, error))?;
        let allowed =
            Span(Duration::from_millis((began.elapsed() + SLOWDOWN_MAX).as_millis() as u64));
        // The first operation may have to wait for its program to start.
        session.timeouts.op = session.timeouts.op.min(Span(allowed.0 * 3));
        session.timeouts.check = session.timeouts.check.min(allowed);
        self.use_session(phase, session, |session| {
            let before = session.recorder().counts().written_bytes;
            let history = self.work(session, &mut fresh, options)?;
            let refused = history.ops.len() as u64 - history.acks_before(Position::END);
            ensure!(
                refused == 0,
                Reason::WorkloadFailed(format!("{refused} writes were not acknowledged"))
            );
            let written = session.recorder().counts().written_bytes - before;
            ensure!(
                written <= WRITTEN_FACTOR_MAX * size + WRITTEN_BYTES_FREE,
                Reason::WorkloadFailed(format!(
                    "a few operations wrote {} MiB to the disks",
                    written >> 20
                ))
            );
            self.check_uncrashed(session, &mut fresh, &history).map(drop)
        })
    }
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
