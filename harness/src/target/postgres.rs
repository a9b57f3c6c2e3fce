//! An unmodified PostgreSQL, from the host's installation.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::{Context, Result};
use crashfarm_agent::protocol::{Request, Spawn};
use crashfarm_core::Dump;
use crashfarm_image::RootSpec;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::interface::{Abilities, Access, Target, TargetConfig};
use super::pg_dump::PostgresTools;
use super::server::{Running, start_database};
use super::sql::USER;
use super::tables::TableReader;
use super::{amcheck, postgres_host, tables};
use crate::machine::{Session, Shell};
use crate::settings::{Common, is_simple};
use crate::yaml::{Cursor, Error, Word};

const DATA: &str = "/data/pg";
/// The scenario's settings, written before each start. As a file rather than arguments, they give
/// way to an `ALTER SYSTEM` in a step; in memory, they stay off the disks under test.
const SETTINGS: &str = "/dev/shm/scenario.conf";

/// A small server for a small guest. None of these bears on durability.
const DEFAULTS: &str = "listen_addresses = '*'
unix_socket_directories = ''
shared_buffers = 32MB
max_connections = 80
jit = off
";

/// What a server does not need for the second in which it is checked, and pays for at its start.
/// The size of the lock table stays, since `pg_dump` locks every table.
const WHILE_CHECKING: &str = "autovacuum = off
max_logical_replication_workers = 0
max_parallel_workers_per_gather = 0
max_pred_locks_per_transaction = 10
max_files_per_process = 100
shared_buffers = 8MB
checkpoint_flush_after = 0
update_process_title = off
";

/// We must be able to read the log, whatever the scenario says.
const LOGGING: [&str; 4] = [
    "logging_collector=off",
    "log_destination=stderr",
    "log_min_messages=warning",
    "lc_messages=C",
];

/// SQL files may define a check of their own, which fails by raising an error.
const OWN_CHECK: &str = "DO $$ BEGIN IF to_regprocedure('public.crashfarm_check()') IS NOT NULL \
                         THEN PERFORM public.crashfarm_check(); END IF; END $$";

/// The settings that crashfarm chooses. A scenario's come after them, and win.
fn own_settings(is_only_checked: bool, has_syncfs: bool) -> String {
    let mut text = DEFAULTS.to_owned();
    if is_only_checked {
        text += WHILE_CHECKING;
        // One call in place of an fsync of each of a thousand files.
        text += if has_syncfs { "recovery_init_sync_method = syncfs\n" } else { "" };
    }
    text
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PostgresConfig {
    /// The host folder that holds `postgres` and `initdb`. Default: the newest installation.
    pub bindir: Option<PathBuf>,
    /// As in postgresql.conf.
    pub settings: BTreeMap<String, Word>,
    /// Further arguments for `initdb`, such as `--wal-segsize=1`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub initdb: Vec<String>,
    /// Whether the cluster has data checksums.
    #[serde(skip_serializing_if = "Clone::clone")]
    pub checksums: bool,
    /// The volume that holds the WAL.
    pub wal_volume: String,
}

impl Default for PostgresConfig {
    fn default() -> Self {
        Self {
            bindir: None,
            settings: BTreeMap::new(),
            initdb: Vec::new(),
            checksums: true,
            wal_volume: "wal".into(),
        }
    }
}

impl TargetConfig for PostgresConfig {
    fn abilities(&self) -> Abilities<'_> {
        Abilities::of_database(&self.wal_volume)
    }

    fn normalize(&mut self) {
        self.settings.values_mut().for_each(Word::spell_switch);
    }

    fn allows(&self, access: Access) -> bool {
        matches!(access, Access::Tables { .. } | Access::PgDump)
    }

    fn validate(&self, _: Common<'_>, at: &Cursor) -> Result<(), Error> {
        for (key, value) in &self.settings {
            let at = at.at("settings").at(key);
            at.key()
                .ensure(is_simple(key, "_."), "a setting's name is letters, digits, `_` and `.`")?;
            at.ensure(!value.0.contains(['\n', '\r']), "a setting's value is one line")?;
        }
        Ok(())
    }

    fn host_folder(&mut self) -> Option<(&'static str, &mut Option<PathBuf>)> {
        Some(("bindir", &mut self.bindir))
    }

    fn check_host(&mut self, at: &Cursor) -> Result<(), Error> {
        let find = || postgres_host::find_bindir(self.bindir.as_deref());
        if let Some(bindir) = at.at("bindir").look_up(find)? {
            postgres_host::check_settings(self.settings.keys(), &bindir, &at.at("settings"))?;
            self.bindir = Some(bindir);
        }
        Ok(())
    }

    fn install(&self, root: &mut RootSpec, _: &Path) -> Result<()> {
        let bindir = self.bindir.as_ref().context("the scenario has no `bindir`")?;
        root.files.extend(crashfarm_image::postgres_files(bindir)?);
        root.users.push(USER.to_owned());
        Ok(())
    }

    fn user(&self) -> Option<&'static str> {
        Some(USER)
    }

    fn version(&self) -> Option<String> {
        let server = self.bindir.as_ref()?.join("postgres");
        let output = std::process::Command::new(server).arg("--version").output().ok()?;
        Some(String::from_utf8(output.stdout).ok()?.lines().next()?.to_owned())
    }

    fn build(&self, common: Common<'_>, access: Access) -> Box<dyn Target> {
        Box::new(Postgres::new(self, common, access))
    }
}

struct Postgres {
    shell: Shell,
    bindir: PathBuf,
    wal: String,
    settings: String,
    initdb_arguments: Vec<String>,
    has_checksums: bool,
    reader: TableReader,
    /// Takes the place of `reader` when the tables are the user's.
    pg_dump: Option<PostgresTools>,
    checks_catalogs: bool,
    build: OnceLock<Build>,
}

/// What differs between builds of PostgreSQL.
#[derive(Clone, Copy)]
struct Build {
    major_version: u32,
    /// It came with version 14, and only where the C library that it was built with had the call.
    has_syncfs: bool,
}

impl Postgres {
    fn new(config: &PostgresConfig, common: Common<'_>, access: Access) -> Postgres {
        let quoted = |value: &str| value.replace('\\', "\\\\").replace('\'', "''");
        let settings = config
            .settings
            .iter()
            .map(|(name, value)| format!("{name} = '{}'\n", quoted(&value.0)));
        let shell = Shell::new(common).as_user(USER);
        let bindir = config.bindir.clone().unwrap_or_default();
        Postgres {
            wal: format!("/{}/pg-wal", config.wal_volume),
            settings: settings.collect(),
            initdb_arguments: config.initdb.clone(),
            has_checksums: config.checksums,
            reader: TableReader {
                prefix: access.table_prefix(),
                // The schema `public`. The view `pg_tables` takes longer to plan than to read all.
                list: "SELECT relname FROM pg_class WHERE relnamespace = '2200' AND relkind = 'r';",
                by_heap: "SET enable_indexscan = off; SET enable_seqscan = on;",
                by_index: "SET enable_indexscan = on; SET enable_seqscan = off; SET enable_sort = off;",
            },
            pg_dump: (access == Access::PgDump)
                .then(|| PostgresTools::new(shell.clone(), bindir.clone())),
            checks_catalogs: !matches!(access, Access::Tables { changes_catalogs: false, .. }),
            shell,
            bindir,
            build: OnceLock::new(),
        }
    }

    fn program(&self, name: &str) -> String {
        self.bindir.join(name).to_string_lossy().into_owned()
    }

    /// Asks the server's binary about itself, once.
    fn build(&self, session: &Session) -> Result<Build> {
        if let Some(&known) = self.build.get() {
            return Ok(known);
        }
        let version = self.shell.program([self.program("postgres"), "--version".to_owned()]);
        let line =
            session.must_run("postgres --version", version, session.timeouts.start.0)?.stdout;
        let line = String::from_utf8_lossy(&line);
        let number = line
            .split(|character: char| !character.is_ascii_digit())
            .find_map(|word| word.parse().ok());
        let number = number.with_context(|| format!("no version in {line:?}"))?;
        anyhow::ensure!(number >= 13, "PostgreSQL {number} is too old: 13 or later is needed");
        // A value that the build lacks is refused before any file is looked for.
        let ask = ["--recovery_init_sync_method=syncfs", "-D", "/nonexistent"];
        let ask = self.shell.program([&*self.program("postgres")].into_iter().chain(ask));
        let complaint = session.run(ask, session.timeouts.start.0)?.stderr();
        let has_syncfs = !complaint.contains("recovery_init_sync_method");
        Ok(*self.build.get_or_init(|| Build { major_version: number, has_syncfs }))
    }

    fn serve(&self, session: &Session, settings: &str) -> Result<Running> {
        let text = own_settings(!session.is_recorded, self.build(session)?.has_syncfs);
        session.call(
            "configuring PostgreSQL",
            Request::Write { path: SETTINGS.to_owned(), text: text + settings },
        )?;
        // As an operator would: a crash can leave this file empty, and PostgreSQL then refuses.
        session.call(
            "removing postmaster.pid",
            Request::Remove { path: format!("{DATA}/postmaster.pid") },
        )?;
        let mut serve = self.shell.program([&self.program("postgres"), "-D", DATA]);
        serve.argv.extend(LOGGING.map(|setting| format!("--{setting}")));
        start_database(session, serve)
    }
}

impl Target for Postgres {
    fn setup(&self) -> Vec<Spawn> {
        let wal = &self.wal;
        let folders = Shell::root()
            .command(&format!("mkdir -m 700 {DATA} {wal} && chown {USER}: {DATA} {wal}"));
        let options = format!(
            "--pgdata={DATA} --waldir={wal} --username={USER} --data-checksums --auth=trust --locale=C --encoding=UTF8 --no-sync"
        );
        let mut initdb = self.shell.program([self.program("initdb")]);
        initdb.argv.extend(options.split(' ').map(str::to_owned));
        initdb.argv.extend(self.initdb_arguments.clone());
        // Before version 18, `initdb` has no way to take back `--data-checksums`, and since then
        // it is the default.
        let disable = [&self.program("pg_checksums"), "--disable", "--no-sync", "-D", DATA];
        let disable = (!self.has_checksums).then(|| self.shell.program(disable));
        let mut configure = self.shell.command(&format!(
            "echo 'host all all all trust' >> {DATA}/pg_hba.conf
             echo \"include_if_exists '{SETTINGS}'\" >> {DATA}/postgresql.conf
             echo 'CREATE SCHEMA amcheck; CREATE EXTENSION amcheck SCHEMA amcheck' |
                 \"$0\" --single -D {DATA} -c exit_on_error=on postgres"
        ));
        configure.argv.push(self.program("postgres"));
        [folders, initdb].into_iter().chain(disable).chain([configure]).collect()
    }

    fn start(&self, session: &Session) -> Result<Running> {
        self.serve(session, &self.settings)
    }

    fn start_with_defaults(&self, session: &Session) -> Result<Running> {
        self.serve(session, "")
    }

    fn dump(&self, session: &Session, running: &mut Running) -> Result<Option<Dump>> {
        match &self.pg_dump {
            Some(tools) => tools.dump(session, &mut running.querier(session)).map(Some),
            None => self.reader.dump(session, running).map(Some),
        }
    }

    fn check(&self, session: &Session, running: &mut Running) -> Result<()> {
        let mut querier = running.querier(session);
        amcheck::check(&mut querier, self.checks_catalogs, self.build(session)?.major_version)?;
        if self.pg_dump.is_some() {
            querier.ask("crashfarm_check()", OWN_CHECK)?;
        }
        tables::write_and_read_back(&mut querier)
    }

    fn postgres_tools(&self) -> Option<&PostgresTools> {
        self.pg_dump.as_ref()
    }
}
