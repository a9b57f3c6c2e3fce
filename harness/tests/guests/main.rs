//! Tests that run the `crashfarm` binary, most of them with real guests.

mod acceptance;
mod advice;
mod applications;
mod authoring;
mod bit_rot;
mod catches;
mod check;
mod defaults;
mod doubts;
mod explain;
mod faults;
mod findings;
mod gate;
mod hosts;
mod isolation;
mod litmus;
mod manual;
mod members;
mod native;
mod nightly;
mod posix;
mod postgres;
mod privacy;
mod probe;
mod proof;
mod recorder;
mod released;
mod reports;
mod sandbox;
mod servers;
mod shortcuts;
mod sql;
mod suites;
mod sync_methods;
mod userland;
mod warm_and_cold;

#[path = "../support/folder.rs"]
mod folder;
