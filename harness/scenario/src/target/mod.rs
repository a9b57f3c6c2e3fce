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
        /// The host's PostgreSQL, unmodified: version 13 or later.
        ///
        /// Its data is in /data/pg, with the locale C, and its WAL in pg-wal on the `wal_volume`. The
        /// shell commands find PostgreSQL's programs by name, and those find the server.
        /// `postmaster.pid` is removed before each start, since a crash can leave it empty.
        ///
        /// These settings differ from PostgreSQL's defaults, and `settings` can change all but the last:
        ///
        /// - `shared_buffers=32MB`, `max_connections=80` and `jit=off`, for a small guest.
        /// - `max_prepared_transactions=64`, except for `bank`, `append` and `bulk`.
        /// - `checkpoint_flush_after` and `bgwriter_flush_after` are 0 in every other recording, since
        ///   with those hints a later flush can save what the server failed to sync.
        /// - While a state is only checked: fewer buffers and workers, no autovacuum, and
        ///   `recovery_init_sync_method=syncfs`.
        /// - It logs to stderr and in English, which crashfarm reads.
        Postgres(postgres::PostgresConfig) = "postgres",
        /// Any program, driven by shell commands. Each is optional, and runs by `sh -e`.
        ///
        /// The dump after `setup` is the starting state. Blank lines in a dump are ignored, and a
        /// repeated key is `corrupt`. `check` runs after `dump`, and should not write keys that `dump`
        /// shows. Without `ready`, a server has started once it listens on the workload's port, or else
        /// once the machine is idle.
        ///
        /// Two more things are `corrupt`, unless they also happen with no crash: the server has died by
        /// the end of `dump` and `check`, or a command in a pipe of `dump` fails.
        Command(command::CommandConfig) = "command",
        /// The files of a folder, as `crashfarm check` judges them.
        Files(files::FilesConfig) = "files",
    }
}
