//! The part of crashfarm that decides: which crash states a recording allows, whether a state
//! keeps the promise, and what a run's states add up to.
//!
//! It has no files, sockets, threads or clock, so the same input always gives the same answer. It
//! is internal to crashfarm, and promises no API.

pub mod activity;
mod block;
mod caller;
mod case;
mod history;
mod judge;
mod sectors;
mod seed;
mod shrink;
pub mod text;
mod timeline;
mod verdict;
mod words;

pub use {block::*, caller::*, case::*, history::*, judge::*, sectors::*, seed::*};
pub use {shrink::*, timeline::*, verdict::*, words::*};
