//! Tests that run the `crashfarm` binary, most of them with real guests.

mod acceptance;
mod authoring;
mod catches;
mod defaults;
mod doubts;
mod explain;
mod faults;
mod findings;
mod hosts;
mod isolation;
mod nightly;
mod probe;
mod released;
mod reports;
#[path = "sandbox.rs"]
mod sandbox_machine;
mod servers;
mod sql;
mod sync_methods;
mod userland;
mod warm_and_cold;

#[path = "../support/sandbox.rs"]
mod sandbox;
