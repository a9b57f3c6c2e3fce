//! The workloads that speak SQL. `load` and `client` are what they share.

pub mod append;
pub mod bank;
pub mod bulk;
mod client;
mod command_line;
pub mod ddl;
mod load;
pub mod own;
pub mod two_phase;
