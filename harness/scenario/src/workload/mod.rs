//! The work that a target is given while its disks are recorded.
//!
//! To add a workload, write a file with a [`Workload`], or for a database a `SqlWorkload`, and
//! add its variant here.

mod announcements;
mod command;
mod commands;
mod interface;
mod keyed;
mod peer;
mod recorder;
mod scheduler;
mod script;
mod sql;
mod test;
mod values;
mod visit;

pub use command::{OneCommand, PipedInput};
use crashfarm_config::choice;
pub use interface::{Batch, Length, OPS_MAX, Sent, Workload, WorkloadContext};
pub use keyed::USUAL_OPS;
pub use keyed::http::Http;
pub use keyed::requests::Requests;
pub use recorder::{HistoryRecorder, Remarks};
pub use scheduler::OpScheduler;
use sql::{append, bank, bulk, ddl, own, two_phase};
pub use values::{CHOSEN_BYTES_MAX, ValueSizes};
pub use visit::Visit;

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
        Sql(own::SqlFiles) = "sql",
        /// SQL files, with a crash anywhere in them. For postgres.
        Transactions(own::Transactions) = "transactions",
        /// Scripts in pgbench's syntax, from several clients. For postgres.
        Pgbench(own::Pgbench) = "pgbench",
        /// Prepared transactions, which are later committed or rolled back. For postgres.
        TwoPhase(two_phase::TwoPhase) = "two_phase",
        /// Made-up keys and values, sent as lines. For a command target, or postgres.
        Requests(Requests) = "requests",
        /// Made-up keys and values, sent over HTTP. For a command target.
        Http(Http) = "http",
        /// Messages that are pushed, popped and finished, as lines or over HTTP. For a command target.
        Queue(keyed::queue::Queue) = "queue",
        /// A list of commands, whose effects the target's `dump` shows as any text. For a command target.
        Commands(commands::Commands) = "commands",
        /// A test of a suite, as `crashfarm test` runs it. For a command target.
        Test(test::Test) = "test",
        /// Your program writes, and prints @try and @ack lines. For a command target, or postgres.
        Script(script::Script) = "script",
        /// One command that changes files, as `crashfarm check` runs it. For a files target.
        Command(OneCommand) = "command",
    }
}
