//! The explorer: checking every crash state of a window with few recoveries.
//!
//! All that is unsynced falls into *parts*, each of which is kept or lost. A recovery looks at only some
//! of them. The states that agree on those are a *class*, which that recovery cannot tell apart. All
//! other states are split into *regions* by the first part on which they differ, and each region gets a
//! recovery of its own, until none is left.

mod count;
mod looks;
mod parts;
mod regions;
mod states;

pub use count::count_states;
pub use looks::{Look, digest};
pub use parts::Parts;
pub use regions::{Class, Explorer, Probe};
