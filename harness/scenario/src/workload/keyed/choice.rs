//! Choosing a client's next write.

use std::collections::BTreeSet;

use rand::RngExt;
use rand::seq::{IndexedRandom, index};
use rand_chacha::ChaCha8Rng;

use super::{Load, Request, Verb};
use crate::workload::interface::Batch;
use crate::workload::interface::WorkloadContext;
use crate::workload::scheduler::OpPermit;
use crate::workload::values::{ValueSize, ValueSizes};

const OVERWRITE_SHARE: f64 = 0.4;
/// Most large values replace the one before, so that much is written and little is dumped.
const LARGE_OVERWRITE_SHARE: f64 = 0.85;
const DELETE_SHARE: f64 = 0.2;
const BATCH_SHARE: f64 = 0.4;
/// Batches on keys that all clients write show a mix of two. The others are seldom overwritten, and
/// so show a loss.
const SHARED_BATCH_SHARE: f64 = 0.5;

/// The keys of one client.
pub struct Chooser {
    load: Load,
    keys: Vec<String>,
    deleted: BTreeSet<String>,
    large_key: Option<String>,
    last_size: ValueSize,
    was_refused: bool,
    /// A key from before the crash, which it has yet to overwrite. A recovery that sets a counter
    /// or a clock back lets the old value win, and new keys would never show that.
    recovered_key: Option<String>,
}

/// The number in a key that a single write has made up.
fn serial_of(key: &str) -> Option<u64> {
    key.strip_prefix('k')?.parse().ok()
}

impl Chooser {
    /// `index` counts the clients from 0.
    pub fn new(load: Load, context: &WorkloadContext<'_>, index: u32) -> Chooser {
        let ours = context.content.keys().filter(|key| serial_of(key).is_some());
        let own = ours.clone().skip(index as usize).step_by(load.clients as usize);
        let keys = own.filter(|_| context.batch == Some(Batch::Rewrites)).cloned().collect();
        let mut recovered = ours.filter(|_| context.ends_by_kill && load.overwrites);
        let recovered_key = recovered.nth_back(index as usize).cloned();
        Chooser {
            load,
            keys,
            deleted: BTreeSet::new(),
            large_key: None,
            recovered_key,
            last_size: ValueSize::Small,
            was_refused: false,
        }
    }

    pub fn next(&mut self, context: &WorkloadContext<'_>, permit: &OpPermit<'_>) -> Request {
        // A checkpoint that was cut short is likeliest to have copied the oldest key.
        if context.batch == Some(Batch::Checkpoint)
            && permit.number == 0
            && self.load.has_delete
            && let Some((_, oldest)) =
                context.content.keys().filter_map(|key| Some((serial_of(key)?, key))).min()
        {
            return Request::of_key(Verb::Delete, oldest);
        }
        let rng = &mut context.seed.rng(permit.number);
        let sizes = context.value_sizes.or_between(self.load.value_size);
        let repeats = std::mem::take(&mut self.was_refused) && permit.repeats_refused_size;
        let drawn = sizes.draw(permit.number, self.load.ops, permit.is_filling, rng);
        let size = if repeats { self.last_size } else { drawn };
        self.last_size = size;
        let must_grow = permit.is_filling || matches!(sizes, ValueSizes::Probe { .. });
        let may_vary = !must_grow && !matches!(size, ValueSize::Large(_));
        if may_vary && let Some(key) = self.key_to_delete(rng) {
            return Request::of_key(Verb::Delete, &key);
        }
        let batch_keys = self.load.batch_keys.filter(|_| may_vary && rng.random_bool(BATCH_SHARE));
        let (verb, keys) = match batch_keys {
            Some(count) => (Verb::Batch, self.keys_of_batch(count, permit, rng)),
            None => (Verb::Put, vec![self.key_to_put(size, must_grow, permit, rng)]),
        };
        self.deleted.retain(|key| !keys.contains(key));
        let pair = |key| (key, self.value(size, permit, rng));
        Request { verb, pairs: keys.into_iter().map(pair).collect() }
    }

    /// Takes a key that the server has chosen.
    pub fn adopt(&mut self, id: &str) {
        self.deleted.remove(id);
        self.keys.push(id.to_owned());
    }

    /// Takes back a key whose write may have failed. A server may refuse to delete what it lacks.
    pub fn doubt(&mut self, request: &Request) {
        self.was_refused = true;
        self.deleted.extend(request.pairs.iter().map(|(key, _)| key.clone()));
    }

    fn value(&self, size: ValueSize, permit: &OpPermit<'_>, rng: &mut ChaCha8Rng) -> String {
        let mut value = size.value(permit.serial, rng);
        // A few letters could spell the word for absence, such as `nil`.
        if self.load.has_get && !value.contains(|letter: char| letter.is_ascii_digit()) {
            value.replace_range(..1, "7");
        }
        value
    }

    fn key_to_delete(&mut self, rng: &mut ChaCha8Rng) -> Option<String> {
        let is_wanted = self.load.has_delete && rng.random_bool(DELETE_SHARE);
        let key = is_wanted.then(|| self.keys.choose(rng))??;
        self.deleted.insert(key.clone()).then(|| key.clone())
    }

    fn key_to_put(
        &mut self,
        size: ValueSize,
        must_grow: bool,
        permit: &OpPermit<'_>,
        rng: &mut ChaCha8Rng,
    ) -> String {
        let is_large = matches!(size, ValueSize::Large(_));
        let old_key = match is_large {
            _ if !self.load.overwrites => None,
            true => self.large_key.clone().filter(|_| rng.random_bool(LARGE_OVERWRITE_SHARE)),
            false if must_grow => None,
            false => self.key_to_overwrite(rng),
        };
        let recovered_key = self.recovered_key.take_if(|_| permit.number > 0);
        let key = recovered_key.or(old_key);
        let key = key.unwrap_or_else(|| self.new_key(format!("k{}", permit.serial)));
        if is_large {
            self.large_key = Some(key.clone());
        }
        key
    }

    fn keys_of_batch(
        &mut self,
        count: usize,
        permit: &OpPermit<'_>,
        rng: &mut ChaCha8Rng,
    ) -> Vec<String> {
        if self.load.overwrites && rng.random_bool(SHARED_BATCH_SHARE) {
            let shared = index::sample(rng, count + 1, count);
            return shared.into_iter().map(|number| format!("ks{number}")).collect();
        }
        let mut keys = Vec::new();
        for number in 0..count {
            let old_key = self.key_to_overwrite(rng).filter(|key| !keys.contains(key));
            keys.push(
                old_key.unwrap_or_else(|| self.new_key(format!("k{}b{number}", permit.serial))),
            );
        }
        keys
    }

    fn key_to_overwrite(&self, rng: &mut ChaCha8Rng) -> Option<String> {
        let is_wanted =
            self.load.overwrites && !self.keys.is_empty() && rng.random_bool(OVERWRITE_SHARE);
        is_wanted.then(|| self.keys[rng.random_range(0..self.keys.len())].clone())
    }

    fn new_key(&mut self, key: String) -> String {
        self.keys.extend((!self.load.has_ids).then(|| key.clone()));
        key
    }
}
