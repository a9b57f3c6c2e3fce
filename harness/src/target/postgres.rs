//! An unmodified PostgreSQL, from the host's installation.

use std::path::PathBuf;
use std::sync::OnceLock;

use anyhow::{Context, Result};
use crashfarm_agent::protocol::{Request, Spawn};
use crashfarm_image::RootSpec;

use super::pg_dump::Tools;
use super::sql::{Examiner, USER, column};
use super::tables::{self, Reader};
use super::{Problem, Running, Shell, Target, start_database};
use crate::judge::{Dump, Violation};
use crate::scenario::{self, Kind, Scenario};
use crate::vm::Session;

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

/// Workers that a server does not need for the second in which it is checked.
const WHILE_CHECKING: &str = "autovacuum = off
max_logical_replication_workers = 0
max_parallel_workers_per_gather = 0
";

/// We must be able to read the log, whatever the scenario says.
const LOGGING: [&str; 4] = [
    "logging_collector=off",
    "log_destination=stderr",
    "log_min_messages=warning",
    "lc_messages=C",
];

/// The catalogs that creating and dropping tables writes most.
const BUSY_CATALOGS: &str = "'pg_class', 'pg_index', 'pg_type', 'pg_database'";

/// SQL files may define a check of their own, which fails by raising an error.
const OWN_CHECK: &str = "DO $$ BEGIN IF to_regprocedure('public.crashfarm_check()') IS NOT NULL \
                         THEN PERFORM public.crashfarm_check(); END IF; END $$";

#[derive(Clone)]
pub struct Postgres {
    shell: Shell,
    bindir: PathBuf,
    wal: String,
    settings: String,
    reader: Reader,
    /// Takes the place of `reader` when the tables are the user's.
    pg_dump: Option<Tools>,
    checks_catalogs: bool,
    major_version: OnceLock<u32>,
}

impl Postgres {
    pub fn new(config: &scenario::Postgres, scenario: &Scenario) -> Postgres {
        let quoted = |value: &str| value.replace('\\', "\\\\").replace('\'', "''");
        let settings = config
            .settings
            .iter()
            .map(|(name, value)| format!("{name} = '{}'\n", quoted(&value.0)));
        Postgres {
            shell: Shell::new(scenario).as_user(USER),
            bindir: config.bindir.clone().unwrap_or_default(),
            wal: format!("/{}/pg-wal", config.wal_volume),
            settings: settings.collect(),
            reader: Reader {
                prefix: Reader::prefix_of(scenario),
                by_heap: "SET enable_indexscan = off; SET enable_seqscan = on;",
                by_index: "SET enable_indexscan = on; SET enable_seqscan = off; SET enable_sort = off;",
            },
            pg_dump: matches!(scenario.workload, scenario::Workload::Sql(_))
                .then(|| Tools::new(scenario)),
            checks_catalogs: matches!(
                scenario.workload,
                scenario::Workload::Ddl(_) | scenario::Workload::Sql(_)
            ),
            major_version: OnceLock::new(),
        }
    }

    fn program(&self, name: &str) -> String {
        self.bindir.join(name).to_string_lossy().into_owned()
    }

    /// The first session to ask is one that no crash came before.
    fn major_version(&self, session: &Session) -> Result<u32> {
        if let Some(&known) = self.major_version.get() {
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
        Ok(*self.major_version.get_or_init(|| number))
    }

    /// `bt_index_parent_check` would complain of states that a crash may legally leave.
    fn amcheck(&self, session: &Session, examiner: &mut Examiner<'_>) -> Result<(), Problem> {
        let catalogs = if self.checks_catalogs { BUSY_CATALOGS } else { "''" };
        let chosen = format!(
            "t.relpersistence = 'p' AND t.relkind IN ('r', 'm', 't') AND (t.oid >= 16384 OR t.relname IN ({catalogs})) \
             AND (t.relkind <> 't' OR pg_relation_size(t.oid) > 0)"
        );
        let btrees = format!(
            "RESET enable_seqscan; RESET enable_sort; \
             SELECT amcheck.bt_index_check(i.indexrelid, true) FROM pg_index i \
             JOIN pg_class t ON t.oid = i.indrelid JOIN pg_class c ON c.oid = i.indexrelid \
             WHERE c.relam = 403 AND i.indisvalid AND {chosen}"
        );
        examiner.ask("amcheck", &btrees)?;
        if self.major_version(session)? < 14 {
            return Ok(());
        }
        let heaps = format!(
            "SELECT t.relname, damage.blkno, damage.msg \
             FROM (SELECT oid, relname FROM pg_class t WHERE {chosen} OFFSET 0) t, amcheck.verify_heapam(t.oid) damage"
        );
        let damage = examiner.ask("amcheck", &heaps)?.into_iter().flatten();
        let damage: Vec<String> = damage
            .take(20)
            .map(|row| {
                format!("{} block {}: {}", column(&row, 0), column(&row, 1), column(&row, 2))
            })
            .collect();
        if damage.is_empty() {
            Ok(())
        } else {
            Err(Violation::new(Kind::Corrupt, "amcheck finds damage in a heap", damage.join("\n"))
                .into())
        }
    }
}

impl Target for Postgres {
    fn install(&self, root: &mut RootSpec) -> Result<()> {
        root.files.extend(crashfarm_image::postgres_files(&self.bindir)?);
        root.users.push(USER.to_owned());
        Ok(())
    }

    fn setup(&self) -> Vec<Spawn> {
        let wal = &self.wal;
        let folders = Shell::root()
            .command(&format!("mkdir -m 700 {DATA} {wal} && chown {USER}: {DATA} {wal}"));
        let options = format!(
            "--pgdata={DATA} --waldir={wal} --username={USER} --data-checksums --auth=trust --locale=C --encoding=UTF8 --no-sync"
        );
        let initdb = self.shell.program(
            [self.program("initdb")].into_iter().chain(options.split(' ').map(str::to_owned)),
        );
        let mut configure = self.shell.command(&format!(
            "echo 'host all all all trust' >> {DATA}/pg_hba.conf
             echo \"include_if_exists '{SETTINGS}'\" >> {DATA}/postgresql.conf
             echo 'CREATE SCHEMA amcheck; CREATE EXTENSION amcheck SCHEMA amcheck' |
                 \"$0\" --single -D {DATA} -c exit_on_error=on postgres"
        ));
        configure.argv.push(self.program("postgres"));
        vec![folders, initdb, configure]
    }

    fn start(&self, session: &Session) -> Result<Running, Problem> {
        let mut text = DEFAULTS.to_owned();
        let version = self.major_version(session)?;
        if !session.is_recorded {
            text += WHILE_CHECKING;
            // One call in place of an fsync of each of a thousand files.
            text += if version >= 14 { "recovery_init_sync_method = syncfs\n" } else { "" };
        }
        session.call(
            "configuring PostgreSQL",
            Request::Write { path: SETTINGS.to_owned(), text: text + &self.settings },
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

    fn dump(&self, session: &Session, running: &mut Running) -> Result<Option<Dump>, Problem> {
        match &self.pg_dump {
            Some(tools) => tools.dump(session, &mut Examiner::new(session, running)).map(Some),
            None => self.reader.dump(session, running).map(Some),
        }
    }

    fn check(&self, session: &Session, running: &mut Running) -> Result<(), Problem> {
        let mut examiner = Examiner::new(session, running);
        self.amcheck(session, &mut examiner)?;
        if self.pg_dump.is_some() {
            examiner.ask("crashfarm_check()", OWN_CHECK)?;
        }
        tables::write_and_read_back(&mut examiner)
    }

    fn plain(&self) -> Box<dyn Target> {
        Box::new(Postgres { settings: String::new(), ..self.clone() })
    }
}
