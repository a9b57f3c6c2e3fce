//! The part of crashfarm that decides: which crash states a recording allows, whether a state
//! keeps the promise, and what a run's states add up to.
//!
//! It has no files, sockets, threads or clock, so the same input always gives the same answer. It
//! is internal to crashfarm, and promises no API.

mod block;
mod call;
mod case;
mod cause;
mod harm;
mod history;
mod judge;
mod minimise;
mod model;
mod payloads;
mod plan;
pub mod posix;
mod rot;
mod schedule;
mod search;
mod sectors;
mod seed;
mod state;
pub mod text;
mod timeline;
mod verdict;
mod words;

pub use block::*;
pub use call::*;
pub use case::*;
pub use cause::*;
pub use harm::*;
pub use history::*;
pub use judge::*;
pub use model::*;
pub use payloads::*;
pub use plan::*;
pub use rot::*;
pub use schedule::*;
pub use search::*;
pub use sectors::*;
pub use seed::*;
pub use state::*;
pub use timeline::*;
pub use verdict::*;
pub use words::*;
