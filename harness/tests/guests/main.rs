//! Tests that run the `crashfarm` binary, most of them with real guests.

mod acceptance;
mod authoring;
mod doubts;
mod explain;
mod faults;
mod finding_format;
mod findings;
mod hosts;
mod isolation;
mod nightly;
mod probe;
mod reports;
mod sql;
mod sync_methods;
mod userland;
mod warm_and_cold;

mod sandbox;
