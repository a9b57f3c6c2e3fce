//! The programs under test. A target knows how to set itself up, start, and show what it holds.
//!
//! To add one, write a file with a [`TargetConfig`] and a [`Target`], and add its variant here.

mod cluster;
pub mod command;
mod file_values;
pub mod files;
mod interface;
pub mod minidb;
pub mod postgres;
mod server;
pub mod sql;
pub mod tables;

pub use cluster::{Member, agreed_dump};
use crashfarm_config::choice;
pub use interface::{Abilities, Access, Target, TargetConfig};
pub use server::{DumpOutput, Running};

choice! {
    /// The program under test: one of these.
    pub enum TargetChoice: TargetConfig {
        /// The small storage engine that comes with crashfarm.
        Minidb(minidb::MinidbConfig) = "minidb",
        /// The host's PostgreSQL, unmodified.
        Postgres(postgres::PostgresConfig) = "postgres",
        /// Any program, driven by shell commands.
        Command(command::CommandConfig) = "command",
        /// The files of a folder, as `crashfarm check` judges them.
        Files(files::FilesConfig) = "files",
    }
}
