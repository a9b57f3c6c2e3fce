//! The work that a target is given while its disks are recorded.
//!
//! To add a workload, write a file with a [`Workload`], or for a database a `SqlWorkload`, and
//! add its variant here.

mod append;
mod bank;
mod bulk;
mod client;
mod command;
mod ddl;
mod http;
mod input;
mod interface;
mod keyed;
mod load;
mod own_sql;
mod peer;
mod recorder;
mod requests;
mod scheduler;
mod script;
mod sql_command;
mod two_phase;
mod values;
mod visit;

pub use command::OneCommand;
pub use input::PipedInput;
pub use interface::{Length, OPS_MAX, Workload, WorkloadContext};
pub use recorder::{HistoryRecorder, Remarks};
pub use scheduler::OpScheduler;
pub use values::ValueSizes;
pub use visit::Visit;

use crate::settings::choice;

choice! {
    /// The writing that goes on until the crash: one of these.
    #[allow(clippy::large_enum_variant, reason = "a scenario has one")]
    pub enum WorkloadChoice: Workload {
        /// Transfers between accounts, in transactions of several rows. For any SQL database.
        Bank(bank::Bank) = "bank",
        /// Inserts of new rows. For any SQL database.
        Append(append::Append) = "append",
        /// Changes to the schema. For the databases.
        Ddl(ddl::Ddl) = "ddl",
        /// Large rows, to fill a disk. For the databases.
        Bulk(bulk::Bulk) = "bulk",
        /// SQL files, judged by comparing dumps. For postgres.
        Sql(own_sql::SqlFiles) = "sql",
        /// SQL files, with a crash anywhere in them. For postgres.
        Transactions(own_sql::Transactions) = "transactions",
        /// Scripts in pgbench's syntax, from several clients. For postgres.
        Pgbench(own_sql::Pgbench) = "pgbench",
        /// Prepared transactions, which are later committed or rolled back. For postgres.
        TwoPhase(two_phase::TwoPhase) = "two_phase",
        /// Made-up keys and values, sent as lines. For a command target, or postgres.
        Requests(requests::Requests) = "requests",
        /// Made-up keys and values, sent over HTTP. For a command target.
        Http(http::Http) = "http",
        /// Your program writes, and prints @try and @ack lines. For a command target, or postgres.
        Script(script::Script) = "script",
        /// One command that changes files, as `crashfarm check` runs it. For a files target.
        Command(OneCommand) = "command",
    }
}
