//! Every random choice of a run comes from its seed, through a stream named for its purpose.
//!
//! Streams are independent, so one more draw in one place moves no choice in another.

use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use xxhash_rust::xxh3::xxh3_64_with_seed;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Seed(pub u64);

impl Seed {
    pub fn derive(self, purpose: impl std::fmt::Display) -> Seed {
        Seed(xxh3_64_with_seed(purpose.to_string().as_bytes(), self.0))
    }

    pub fn rng(self, purpose: impl std::fmt::Display) -> ChaCha8Rng {
        ChaCha8Rng::seed_from_u64(self.derive(purpose).0)
    }
}
