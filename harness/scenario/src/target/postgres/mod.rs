//! An unmodified PostgreSQL, from the host's installation.

mod amcheck;
mod blocks;
mod config;
pub mod host;
pub mod objects;
pub mod pg_dump;
mod server;
mod settings;
mod standby;
pub mod user_tables;

use anyhow::Result;
pub use config::PostgresConfig;
use crashfarm_agent::protocol::Spawn;
use crashfarm_config::settings::Common;
use crashfarm_core::Dump;
use crashfarm_machine::{Session, Shell};
use pg_dump::PostgresTools;
use server::Server;
use standby::Standby;

use super::command::CommandConfig;
use super::interface::{Access, Target};
use super::server::Running;
use super::sql::{DATABASE, USER};
use super::tables::TableReader;
use super::{Member, command, tables};

const DATA: &str = "/data/pg";

/// A workload may define a check of its own, which fails by raising an error.
const OWN_CHECK: &str = "DO $$ BEGIN IF to_regprocedure('public.crashfarm_check()') IS NOT NULL \
                         THEN PERFORM public.crashfarm_check(); END IF; END $$";

pub struct Postgres {
    config: PostgresConfig,
    access: Access,
    tools: PostgresTools,
    server: Server,
    standby: Option<Standby>,
    /// What runs the scenario's own `dump` and `check`.
    commands: Box<dyn Target>,
}

impl Postgres {
    fn new(config: &PostgresConfig, common: Common<'_>, access: Access) -> Postgres {
        let bindir = config.bindir.clone().unwrap_or_default();
        let tools = PostgresTools::new(Shell::new(common).as_user(USER), bindir);
        let (dump, check) = (config.dump.clone(), config.check.clone());
        let commands = CommandConfig { dump, check, ..CommandConfig::default() };
        Postgres {
            server: Server::new(config, tools.clone(), access.changes_catalogs()),
            standby: config.standby.as_deref().map(Standby::on),
            commands: command::build(&commands, tools.shell(common)),
            config: config.clone(),
            access,
            tools,
        }
    }

    pub fn tools(&self) -> &PostgresTools {
        &self.tools
    }

    pub fn major_version(&self, session: &Session) -> Result<u32> {
        self.server.major_version(session)
    }

    fn table_reader(&self) -> TableReader {
        TableReader {
            prefix: self.access.table_prefix(),
            // The schema `public`. The view `pg_tables` takes longer to plan than to read all.
            list: "SELECT relname FROM pg_class WHERE relnamespace = '2200' AND relkind = 'r' \
                   AND relpersistence = 'p';",
            by_heap: "SET enable_indexscan = off; SET enable_seqscan = on;",
            by_index: "SET enable_indexscan = on; SET enable_seqscan = off; SET enable_sort = off;",
        }
    }
}

impl Target for Postgres {
    fn setup(&self) -> Vec<Spawn> {
        let wal = format!("/{}/pg-wal", self.config.wal_volume);
        let folders = Shell::root()
            .command(&format!("mkdir -m 700 {DATA} {wal} && chown {USER}: {DATA} {wal}"));
        let options = format!(
            "--pgdata={DATA} --waldir={wal} --username={USER} --data-checksums --auth=trust --locale=C --encoding=UTF8 --no-sync"
        );
        let own = self.config.initdb.iter().map(|it| &**it);
        let initdb = self.tools.program("initdb", options.split(' ').chain(own));
        // Before version 18, `initdb` has no way to take back `--data-checksums`, and since then
        // it is the default.
        let disable = || self.tools.program("pg_checksums", ["--disable", "--no-sync", "-D", DATA]);
        let disable = (!self.config.checksums).then(disable);
        let configure = self.members()[0].shell.command(&format!(
            "echo 'host all all all trust' >> {DATA}/pg_hba.conf
             echo \"include_if_exists '{}'\" >> {DATA}/postgresql.conf
             echo 'CREATE SCHEMA amcheck; CREATE EXTENSION amcheck SCHEMA amcheck' |
                 postgres --single -D {DATA} -c exit_on_error=on postgres",
            settings::FILE
        ));
        [folders, initdb].into_iter().chain(disable).chain([configure]).collect()
    }

    fn setup_while_running(&self) -> Vec<Spawn> {
        let needs_probe = matches!(self.access, Access::Commands { .. });
        let probe = || self.tools.command("psql", DATABASE, &["-Xc", &tables::probe_schema()]);
        let own = self.config.setup.iter().map(|text| self.members()[0].shell.command(text));
        needs_probe.then(probe).into_iter().chain(own).collect()
    }

    fn setup_once_stopped(&self) -> Vec<Spawn> {
        self.standby.iter().map(Standby::copy_primary).collect()
    }

    fn start(&self, session: &Session) -> Result<Running> {
        self.server.configure(session)?;
        match &self.standby {
            Some(standby) => standby.promote(&self.server, &self.members()[0].shell, session),
            None => self.server.start(session, DATA, &[]),
        }
    }

    fn start_first(&self, session: &Session) -> Result<Running> {
        let Some(standby) = &self.standby else { return self.start(session) };
        self.server.configure(session)?;
        standby.start_with_primary(&self.server, session)
    }

    fn start_with_defaults(&self, session: &Session) -> Result<Running> {
        self.server.configure_with_defaults(session)?;
        self.server.start(session, DATA, &[])
    }

    fn dump(&self, session: &Session, running: &mut Running) -> Result<Option<Dump>> {
        // Later, the workload may have filled them again.
        if self.access.changes_catalogs() && !std::mem::replace(&mut running.was_dumped, true) {
            objects::check_unlogged_tables(&mut running.querier(session))?;
        }
        Ok(Some(match self.access {
            Access::Commands { .. } | Access::Files => return self.commands.dump(session, running),
            Access::PgDump => self.tools.dump(session, &mut running.querier(session))?,
            Access::UserTables => {
                let mut querier = running.querier(session);
                user_tables::dump(|sql| querier.ask("reading the tables", sql))?
            }
            Access::Tables { prefix, changes_catalogs } => {
                let mut dump = self.table_reader().dump(session, running)?;
                if changes_catalogs {
                    dump.extend(objects::dump(&mut running.querier(session), prefix)?);
                }
                dump
            }
        }))
    }

    fn check(&self, session: &Session, running: &mut Running) -> Result<()> {
        let (mut querier, with_catalogs) =
            (running.querier(session), self.access.changes_catalogs());
        amcheck::check(&mut querier, with_catalogs, self.major_version(session)?)?;
        if with_catalogs {
            objects::check_sequences(&mut querier)?;
            querier.ask("crashfarm_check()", OWN_CHECK)?;
        }
        tables::write_and_read_back(&mut querier)?;
        self.commands.check(session, running)
    }

    fn check_dump_pipes(&self, session: &Session, running: &Running) -> Result<()> {
        self.commands.check_dump_pipes(session, running)
    }

    fn members(&self) -> &[Member] {
        self.commands.members()
    }

    fn client_shell(&self) -> Option<Shell> {
        self.members().first().map(|member| member.shell.clone())
    }

    fn as_postgres(&self) -> Option<&Postgres> {
        Some(self)
    }
}
