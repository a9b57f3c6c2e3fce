//! The library behind the `crashfarm` command. It is internal: no API is promised.
//!
//! A [`scenario`] names a [`target`] and a [`workload`]. They run in a [`vm`] whose [`disk`]s are
//! recorded; [`run`] turns the recording into crash states, has each recovered, and asks the
//! [`judge`]; [`report`] tells the world. A [`campaign`] is many such runs.

pub mod campaign;
pub mod cli;
pub mod disk;
pub mod explain;
pub mod finding;
pub mod judge;
pub mod probe;
pub mod report;
pub mod run;
pub mod scenario;
pub mod seed;
pub mod target;
pub mod text;
pub mod vm;
pub mod workload;
