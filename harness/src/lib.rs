//! The library behind the `crashfarm` command. It is internal: no API is promised.
//!
//! The modules are in the order of their layers: each uses only those above it, and
//! `crashfarm_core`. A test holds that. `ARCHITECTURE.md` says how they work together.

// Plumbing.
pub mod atomic_file;
pub mod cancel;
pub mod output;
pub mod secrets;
pub mod yaml;

// The keys that every scenario has.
pub mod settings;

// Where programs run.
pub mod callers;

pub mod disk;

pub mod machine;

pub mod qemu;
pub mod sandbox;

// The three things that a scenario chooses.
pub mod target;

pub mod workload;

pub mod fault;

// One run of one scenario.
pub mod scenario;

pub mod engine;

// What is kept of runs.
pub mod stored;

pub mod results;

// What people are told.
pub mod triage;

pub mod report;

pub mod console;

// The commands.
pub mod campaign;
pub mod probe;

pub mod cli;
