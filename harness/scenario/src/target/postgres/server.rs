//! Starting a PostgreSQL server, of whichever version and build.

use std::sync::OnceLock;

use anyhow::{Context, Result, ensure};
use crashfarm_machine::Session;

use super::pg_dump::PostgresTools;
use super::{PostgresConfig, settings};
use crate::target::server::{Running, start_database};

/// We must be able to read the log, whatever the scenario says.
const LOGGING: [&str; 4] = [
    "--logging_collector=off",
    "--log_destination=stderr",
    "--log_min_messages=warning",
    "--lc_messages=C",
];

pub struct Server {
    config: PostgresConfig,
    tools: PostgresTools,
    takes_any_work: bool,
    build: OnceLock<Build>,
}

/// What differs between builds of PostgreSQL.
#[derive(Clone, Copy)]
struct Build {
    major_version: u32,
    /// It came with version 14, and only where the C library that it was built with had the call.
    has_syncfs: bool,
}

impl Server {
    pub fn new(config: &PostgresConfig, tools: PostgresTools, takes_any_work: bool) -> Server {
        Server { config: config.clone(), tools, takes_any_work, build: OnceLock::new() }
    }

    pub fn major_version(&self, session: &Session) -> Result<u32> {
        Ok(self.build(session)?.major_version)
    }

    /// Asks the server's binary about itself, once.
    fn build(&self, session: &Session) -> Result<Build> {
        if let Some(&known) = self.build.get() {
            return Ok(known);
        }
        let (version, timeout) =
            (self.tools.program("postgres", ["--version"]), session.timeouts.start.0);
        let line = session.must_run("postgres --version", version, timeout)?.stdout;
        let line = String::from_utf8_lossy(&line);
        let number = line
            .split(|character: char| !character.is_ascii_digit())
            .find_map(|word| word.parse().ok());
        let number = number.with_context(|| format!("no version in {line:?}"))?;
        ensure!(number >= 13, "PostgreSQL {number} is too old: 13 or later is needed");
        // A value that the build lacks is refused before any file is looked for.
        let ask = ["--recovery_init_sync_method=syncfs", "-D", "/nonexistent"];
        let complaint = session.run(self.tools.program("postgres", ask), timeout)?.stderr();
        let has_syncfs = !complaint.contains("recovery_init_sync_method");
        Ok(*self.build.get_or_init(|| Build { major_version: number, has_syncfs }))
    }

    /// Writes the settings for the next start.
    pub fn configure(&self, session: &Session) -> Result<()> {
        let recording = session.recording.get().copied();
        self.write_settings(session, &settings::of_scenario(&self.config, recording))
    }

    pub fn configure_with_defaults(&self, session: &Session) -> Result<()> {
        self.write_settings(session, "")
    }

    fn write_settings(&self, session: &Session, of_scenario: &str) -> Result<()> {
        let (is_only_checked, build) = (!session.is_recorded, self.build(session)?);
        let parts = [
            (true, settings::DEFAULTS),
            (self.takes_any_work, settings::FOR_ANY_WORK),
            (is_only_checked, settings::WHILE_CHECKING),
            (is_only_checked && build.has_syncfs, settings::SYNCFS),
            (true, of_scenario),
        ];
        let text = parts.iter().filter(|(applies, _)| *applies).map(|(_, text)| *text).collect();
        session.write_file(settings::FILE, text)
    }

    /// Starts it on the cluster in the folder `data`.
    pub fn start(&self, session: &Session, data: &str, options: &[&str]) -> Result<Running> {
        // As an operator would: a crash can leave this file empty, and PostgreSQL then refuses.
        session.remove_file(&format!("{data}/postmaster.pid"))?;
        let arguments = ["-D", data].into_iter().chain(LOGGING).chain(options.iter().copied());
        start_database(session, self.tools.program("postgres", arguments))
    }
}
