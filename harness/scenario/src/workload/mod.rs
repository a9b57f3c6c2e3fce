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
        ///
        /// Every balance and every row of the ledger must be as the committed transactions left it.
        /// A transaction counts as rolled back if its COMMIT was never sent, or failed with SQLSTATE
        /// 40001 or 40P01.
        ///
        /// A `client` must print each result at once and in full, with tabs, commas or `|` between the
        /// columns. Anything else that it prints counts as an error, so turn off echoes and timings.
        /// The target then has no `dump`.
        Bank(bank::Bank) = "bank",
        /// Inserts of new rows. For any SQL database.
        Append(append::Append) = "append",
        /// Changes to the schema. For minidb and postgres.
        ///
        /// On PostgreSQL, replication slots, tablespaces and `ALTER SYSTEM` are promised like rows, and
        /// no sequence may fall behind a number that a committed transaction took.
        Ddl(ddl::Ddl) = "ddl",
        /// Large rows, to fill a disk. For minidb and postgres.
        ///
        /// Without `ops`, it needs the fault `disk_full` or `io_error`.
        Bulk(bulk::Bulk) = "bulk",
        /// SQL files, judged by comparing dumps. For postgres.
        ///
        /// psql runs each file in a session of its own, as the superuser, and statements may fail. The
        /// power is cut after its last answer, and in and around a checkpoint that follows. `pg_dump`
        /// must then show every definition and row that it shows on the live server. Rows of unlogged
        /// tables, positions of sequences and the order of rows are not compared, nor is what `pg_dump`
        /// leaves out, such as roles and the content of indexes. A function `public.crashfarm_check()`
        /// is called after each recovery, if there is one; an error from it is a finding.
        ///
        /// A file is UTF-8, and at most 32 MiB. What `\i` or `COPY` reads goes in `guest.files`. Leave
        /// the schema `amcheck` and the table `public.crashfarm_probe` alone. psql's output is kept in
        /// the results, as `details/NAME-N.log`. The run is inconclusive if psql stops early, or prints
        /// nothing for `timeouts.op`. It needs `crash.by: power-cut` and `promise: durable`, and takes
        /// no `steps`, `disk_full`, `io_error` or `restart`.
        Sql(own::SqlFiles) = "sql",
        /// SQL files, with a crash anywhere in them. For postgres.
        ///
        /// Each transaction is an operation. Just before its commit, every ordinary table is read
        /// from within it, so `now()` and `random()` do no harm. The tables may hold 100,000 rows in
        /// all. A statement that fails with no fault makes the run inconclusive. Backslash commands,
        /// `COPY ... FROM STDIN`, `AND CHAIN` and prepared transactions are refused. After a restart the
        /// files go on from the last commit, with their `SET`s but without their temporary tables.
        Transactions(own::Transactions) = "transactions",
        /// Scripts in pgbench's syntax, from several clients. For postgres.
        ///
        /// crashfarm adds a row to each transaction, and that row must survive its ack. The script's
        /// own rows are judged only by amcheck and by your `check`. `\set`, `\gset` and variables work,
        /// and `\sleep` is skipped. A `\set` may use `random(low, high)` and SQL's functions, but not
        /// pgbench's others.
        Pgbench(own::Pgbench) = "pgbench",
        /// Prepared transactions, which are later committed or rolled back. For postgres.
        TwoPhase(two_phase::TwoPhase) = "two_phase",
        /// Made-up keys and values, sent as lines. For a command target, or postgres.
        ///
        /// The lines of an answer must come whole and in order, and are compared without any CR. Other
        /// lines go to the log. A `fail`, or no answer within `timeouts.op`, leaves a write unknown: it
        /// must be wholly there or wholly absent. A line equal to `ack` with no request open, such as a
        /// greeting, makes the run inconclusive; putting {key} in `ack` avoids that.
        ///
        /// A short `delete` also takes Redis's `:0` and `:1`, and a short `get` passes over Redis's
        /// `$N`. By default a key is absent if the answer is an empty line, `-`, `$-1`, `nil`, `(nil)`,
        /// `null`, `none`, `not found`, `not_found`, `notfound`, `missing` or `end`, in any case.
        Requests(Requests) = "requests",
        /// Made-up keys and values, sent over HTTP. For a command target.
        ///
        /// A 2xx with its whole body is the ack. After any other answer, or none within `timeouts.op`,
        /// a write must be wholly there or wholly absent. Unless that was a 4xx other than 408, it may
        /// also take effect late. A body that is JSON is sent with that `Content-Type`, unless a header
        /// gives another. There is no TLS and no proxy, and no redirect is followed.
        Http(Http) = "http",
        /// Messages that are pushed, popped and finished, as lines or over HTTP. For a command target.
        ///
        /// After each crash, crashfarm pops and finishes until the queue is empty, so the queue must
        /// start empty. Order binds only the first time that a message is handed out. It needs
        /// `crash.by: power-cut`, and takes no `dump` and no `promise: prefix`.
        Queue(keyed::queue::Queue) = "queue",
        /// A list of commands, whose effects the target's `dump` shows as any text. For a command target.
        ///
        /// After some recoveries the list goes on from where the dump says. It must then not fail,
        /// leave less than it usually does, or change nothing. There, and where a fault has ended a
        /// command, the model is two runs with no fault: only the number of lines is compared, and the
        /// words that both runs have, less those with digits and the names of days and months. It needs
        /// `crash.by: power-cut`.
        Commands(commands::Commands) = "commands",
        /// A test of a suite, as `crashfarm test` runs it. For a command target.
        Test(test::Test) = "test",
        /// Your program writes, and prints @try and @ack lines. For a command target, or postgres.
        Script(script::Script) = "script",
        /// One command that changes files, as `crashfarm check` runs it. For a files target.
        ///
        /// It starts in `env.PWD`, or else in the volume's `copy_of`. `promise: durable` stands for
        /// `--durable`, and `prefix` for a check without. It takes no faults and no steps.
        Command(OneCommand) = "command",
    }
}
