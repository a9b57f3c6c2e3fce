//! The values that a workload makes up. Small ones never overflow a buffer, switch a log or bring
//! on a checkpoint, so some recordings mix in large ones.

use crashfarm_config::yaml::SizeRange;
use rand::RngExt;
use rand::distr::{Alphanumeric, SampleString};
use rand_chacha::ChaCha8Rng;

/// The size of the largest value, unless the scenario names one.
pub const CHOSEN_BYTES_MAX: u64 = 1 << 20;

/// A mixed workload has about this many large values. At 1 MiB each, that passes the few MiB at
/// which SQLite checkpoints and LevelDB switches its log.
const LARGE_VALUES: u64 = 16;
/// At most one operation in this many is large.
const LARGE_SHARE: u64 = 3;
/// About this many of the other values have a middling size, however long the workload is.
const MIDDLING_VALUES: u64 = 200;
const MIDDLING_BYTES: std::ops::RangeInclusive<u64> = 1000..=8192;
/// How many values of a probe have the full size.
const PROBED_VALUES: u64 = 2;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum ValueSizes {
    /// About 12 bytes.
    #[default]
    Small,
    /// Mostly small and middling, with a few of up to `max` bytes.
    Mixed { max: u64 },
    /// The first values have `max` bytes, and the rest are small.
    Probe { max: u64 },
    /// Every order of magnitude in the range is as likely as another.
    Between { min: u64, max: u64 },
}

/// The size that was drawn for one value.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ValueSize {
    Small,
    Exactly(u64),
    /// It should replace an earlier large value, so that dumps stay small.
    Large(u64),
}

impl ValueSizes {
    /// These, unless the scenario names a range.
    pub fn or_between(self, range: Option<SizeRange>) -> ValueSizes {
        range.map_or(self, |it| ValueSizes::Between { min: it.min.0, max: it.max.0 })
    }

    /// Draws for operation `number` of `ops`. With `fills`, a fault waits for the disk to fill.
    pub fn draw(self, number: u64, ops: u64, fills: bool, rng: &mut ChaCha8Rng) -> ValueSize {
        let mut one_in = |count: u64| rng.random_range(0..count.max(1)) == 0;
        match self {
            Self::Probe { max } if number < PROBED_VALUES => ValueSize::Exactly(max),
            Self::Mixed { max } if fills => ValueSize::Exactly(rng.random_range(max / 2..=max)),
            Self::Mixed { max } if one_in((ops / LARGE_VALUES).max(LARGE_SHARE)) => {
                ValueSize::Large(rng.random_range(max / 4..=max))
            }
            Self::Mixed { max } if one_in(ops / MIDDLING_VALUES) => {
                let most = (max / 16).clamp(*MIDDLING_BYTES.start(), *MIDDLING_BYTES.end());
                ValueSize::Exactly(log_uniform(24, most.min(max), rng))
            }
            Self::Between { min, max } => ValueSize::Exactly(log_uniform(min, max, rng)),
            Self::Small | Self::Probe { .. } | Self::Mixed { .. } => ValueSize::Small,
        }
    }
}

impl ValueSize {
    /// Makes a value of letters and digits, which names its operation and does not compress away.
    pub fn value(self, serial: u64, rng: &mut ChaCha8Rng) -> String {
        let mut value = format!("v{serial}x{:08x}", rng.random::<u32>());
        if let Self::Exactly(bytes) | Self::Large(bytes) = self {
            let bytes = bytes as usize;
            Alphanumeric.append_string(rng, &mut value, bytes);
            // The start is alike in many values, so a very short one keeps the random end.
            value = if bytes < 12 { value.split_off(value.len() - bytes) } else { value };
            value.truncate(bytes);
        }
        value
    }
}

fn log_uniform(min: u64, max: u64, rng: &mut ChaCha8Rng) -> u64 {
    let exponent = rng.random_range((min as f64).ln()..=(max as f64).ln());
    (exponent.exp().round() as u64).clamp(min, max)
}

#[cfg(test)]
mod tests {
    use crashfarm_core::Seed;

    use super::*;

    fn lengths(sizes: ValueSizes, ops: u64) -> Vec<u64> {
        let rng = &mut Seed(1).rng("values");
        (0..ops).map(|op| sizes.draw(op, ops, false, rng).value(op, rng).len() as u64).collect()
    }

    #[test]
    fn a_range_is_kept_and_spanned() {
        let lengths = lengths(ValueSizes::Between { min: 3, max: 5000 }, 500);
        assert!(lengths.iter().all(|length| (3..=5000).contains(length)));
        assert!(lengths.iter().any(|&it| it < 10) && lengths.iter().any(|&it| it > 2500));
    }

    #[test]
    fn a_mix_writes_several_times_its_largest_value_however_long_it_is() {
        for ops in [100, 20_000] {
            let lengths = lengths(ValueSizes::Mixed { max: 1 << 20 }, ops);
            let total: u64 = lengths.iter().sum();
            assert!((5 << 20..20 << 20).contains(&total), "{total}");
            assert!(lengths.iter().all(|&length| length <= 1 << 20));
        }
    }
}
