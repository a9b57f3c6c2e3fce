//! The keys that every scenario has, the YAML that they are read from, and the plumbing that all
//! other crates of the controller share.

pub mod atomic_file;
pub mod cancel;
pub mod output;
pub mod panic;
pub mod secrets;
pub mod settings;
pub mod yaml;
