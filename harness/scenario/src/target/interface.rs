//! What the rest of crashfarm asks of a target.

use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use crashfarm_agent::protocol::Spawn;
use crashfarm_config::settings::Common;
use crashfarm_config::yaml::{Cursor, Error};
use crashfarm_core::{Dump, FileRule, Promise};
use crashfarm_image::RootSpec;
use crashfarm_machine::{Process, Session, Shell};

use super::cluster::Member;
use super::postgres::Postgres;
use super::server::Running;
use super::sql::{Connection, DATABASE};

/// How a workload reaches a target, and so how what it wrote is read back.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Access {
    /// Through the user's own commands, or through this TCP port.
    Commands { port: Option<u16> },
    /// Through SQL, to tables whose names begin with `prefix`.
    Tables { prefix: &'static str, changes_catalogs: bool },
    /// Through psql, to the user's own tables, which only pg_dump can show.
    PgDump,
    /// Through SQL, to the user's own tables, whose rows are read back by SQL too.
    UserTables,
    /// As one command, whose files are compared with those before and after it.
    Files,
}

/// The facts about a target that the rules of a scenario, and of a run, depend on.
#[derive(Clone, Copy)]
pub struct Abilities<'a> {
    /// The volume that holds a database's WAL. Its tables are then on `data`.
    pub wal_volume: Option<&'a str>,
    /// Whether starting it leaves a server running.
    pub has_server: bool,
    /// Whether its setup may be crashed, and then run again.
    pub has_repeatable_setup: bool,
    /// Whether its check is the user's own, which might change the data.
    pub has_users_check: bool,
    /// Whether it is crashfarm that knows how to run and read it. If the scenario says how, a mistake
    /// there can look like a bug.
    pub is_built_in: bool,
}

impl Abilities<'_> {
    /// Whether it is a server of PostgreSQL's protocol.
    pub fn is_database(&self) -> bool {
        self.wal_volume.is_some()
    }

    /// Those of a database server that crashfarm itself sets up and checks.
    pub fn of_database(wal_volume: &str) -> Abilities<'_> {
        Abilities {
            wal_volume: Some(wal_volume),
            has_server: true,
            has_repeatable_setup: false,
            has_users_check: false,
            is_built_in: true,
        }
    }
}

impl Access {
    /// What the names of the workload's tables begin with.
    pub fn table_prefix(self) -> &'static str {
        if let Access::Tables { prefix, .. } = self { prefix } else { "" }
    }

    /// Whether the workload can go on from a state that has been recovered.
    pub fn allows_more_writes(self) -> bool {
        self != Access::PgDump
    }

    /// Whether the workload may make and drop things, and not only rows.
    pub fn changes_catalogs(self) -> bool {
        !matches!(self, Access::Tables { changes_catalogs: false, .. })
    }
}

/// A target as a scenario describes it.
pub trait TargetConfig: Send + Sync {
    fn abilities(&self) -> Abilities<'_>;

    /// Whether it can run a workload that reaches it in this way.
    fn allows(&self, access: Access) -> bool;

    /// How many servers it has, if it is a cluster.
    fn member_count(&self) -> Option<u16> {
        None
    }

    /// Whether it can show what a workload of commands has written, with no help from that.
    fn has_dump(&self) -> bool {
        true
    }

    /// Gives each value its one spelling.
    fn normalize(&mut self) {}

    /// Checks its keys, without looking at the host.
    fn validate(&self, common: Common<'_>, at: &Cursor) -> Result<(), Error>;

    /// Checks that its keys suit a workload that reaches it in this way.
    fn validate_access(&self, _: Access, _: Common<'_>, _: &Cursor) -> Result<(), Error> {
        Ok(())
    }

    /// Its keys that hold shell text, each with the text.
    fn shell_texts(&self) -> Vec<(&'static str, &str)> {
        Vec::new()
    }

    /// Its key that names a folder on the host, and the value of that key.
    fn host_folder(&mut self) -> Option<(&'static str, &mut Option<PathBuf>)> {
        None
    }

    /// Checks that the host has what it needs, and fills in where.
    fn check_host(&mut self, _: &Cursor) -> Result<(), Error> {
        Ok(())
    }

    /// Adds what it needs from the host to a machine's root. `crashfarm` is our own binary.
    fn install(&self, root: &mut RootSpec, crashfarm: &Path) -> Result<()>;

    /// The user that it runs as, if that is not the scenario's.
    fn user(&self) -> Option<&'static str> {
        None
    }

    /// What the program on the host calls itself, if it has a version.
    fn version(&self) -> Option<String> {
        None
    }

    /// What must hold of a command's files, if it allows [`Access::Files`].
    fn file_rule(&self) -> Option<FileRule> {
        None
    }

    /// Whether that command is run again after a crash, before its files are judged.
    fn runs_command_again(&self) -> bool {
        false
    }

    /// The flag of the user's command that alone judges a command's files, if one does.
    fn sole_judge(&self, _: Promise) -> Option<&'static str> {
        None
    }

    /// The numbers that it gives to the blocks of a file which have lost these bytes, if it has such.
    fn damaged_blocks(&self, _path: &str, _lost: &[Range<u64>]) -> Option<Vec<u64>> {
        None
    }

    /// Whether it runs programs on a state, which may look at files that no call has touched.
    fn runs_programs(&self) -> bool {
        true
    }

    fn build(&self, common: Common<'_>, access: Access) -> Box<dyn Target>;
}

/// A target at work. Where the program fails, the error is a [`TargetFailure`] that says what was
/// seen. Any other error is the harness's.
pub trait Target: Send + Sync {
    /// The commands that turn empty volumes into the target's starting state, in order.
    fn setup(&self) -> Vec<Spawn>;

    /// The same, for volumes on which a crash has cut it short.
    fn setup_again(&self) -> Vec<Spawn> {
        self.setup()
    }

    /// The commands that follow, on the running target, once the workload has made its tables.
    fn setup_while_running(&self) -> Vec<Spawn> {
        Vec::new()
    }

    /// The commands that follow when it has then shut down.
    fn setup_once_stopped(&self) -> Vec<Spawn> {
        Vec::new()
    }

    /// Recovers from whatever is on the volumes, and returns when the target is ready.
    fn start(&self, session: &Session) -> Result<Running>;

    /// Starts one of its `members`, and does not wait for it.
    fn start_member(&self, _: &Session, _member: usize) -> Result<Process> {
        bail!("the target has no members")
    }

    /// Returns when that member is ready.
    fn await_member(&self, _: &Session, _member: usize, _server: &Process) -> Result<()> {
        Ok(())
    }

    /// Tells the others that a member has gone, if they need to be told.
    fn fail_over(&self, _: &Session, _gone: usize) -> Result<()> {
        Ok(())
    }

    /// Starts it on its starting state.
    fn start_first(&self, session: &Session) -> Result<Running> {
        self.start(session)
    }

    /// Starts it with none of the scenario's settings, to prepare the starting state.
    fn start_with_defaults(&self, session: &Session) -> Result<Running> {
        self.start(session)
    }

    /// Whether it may apply a write only after its ack, so that a read before `settle` proves nothing.
    fn applies_writes_later(&self) -> bool {
        false
    }

    /// Returns when it has applied all that it has taken.
    fn settle(&self, _: &Session, _: &Running) -> Result<()> {
        Ok(())
    }

    /// All that the target holds. `None` if it has no way to show that.
    fn dump(&self, session: &Session, running: &mut Running) -> Result<Option<Dump>>;

    /// Runs the target's own checks of its health.
    fn check(&self, session: &Session, running: &mut Running) -> Result<()>;

    /// Fails if its server has ended since it was ready.
    fn check_alive(&self, session: &Session, running: &Running) -> Result<()> {
        running.check_alive(session)
    }

    /// Fails if the last dump met a fatal error that a pipe kept from its exit status.
    fn check_dump_pipes(&self, _: &Session, _: &Running) -> Result<()> {
        Ok(())
    }

    /// Its servers, of which there is at least one if it allows [`Access::Commands`].
    fn members(&self) -> &[Member] {
        &[]
    }

    /// Runs the `sql` of a step.
    fn run_sql(&self, session: &Session, sql: &str) -> Result<()> {
        Connection::open(session, DATABASE, session.timeouts.check.0)??.query(sql)?;
        Ok(())
    }

    /// What runs a script or a step, if that needs more than the scenario's user and environment to
    /// reach the target.
    fn client_shell(&self) -> Option<Shell> {
        None
    }

    /// For the workloads that only PostgreSQL can run.
    fn as_postgres(&self) -> Option<&Postgres> {
        None
    }
}
