//! minidb, which is this very binary under another name.
//!
//! The name of the planted bug is passed on as a word, and nothing that checks a state looks at it.

use std::collections::BTreeMap;
use std::path::Path;
use std::str::FromStr;

use anyhow::Result;
use crashfarm_agent::protocol::Spawn;
use crashfarm_config::settings::Common;
use crashfarm_config::yaml::{Cursor, Error, Word};
use crashfarm_core::Dump;
use crashfarm_image::RootSpec;
use crashfarm_machine::{Session, Shell};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::interface::{Abilities, Access, Target, TargetConfig};
use super::server::{Running, start_database};
use super::sql::PORT;
use super::tables;
use super::tables::TableReader;

pub const PROGRAM: &str = "/usr/local/bin/minidb";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct MinidbConfig {
    /// A planted bug to switch on.
    pub bug: String,
    /// The engine's settings.
    pub settings: BTreeMap<String, Word>,
    /// The volume that holds the WAL.
    pub wal_volume: String,
}

impl Default for MinidbConfig {
    fn default() -> Self {
        Self { bug: "none".into(), settings: BTreeMap::new(), wal_volume: "wal".into() }
    }
}

impl TargetConfig for MinidbConfig {
    fn abilities(&self) -> Abilities<'_> {
        Abilities::of_database(&self.wal_volume)
    }

    fn normalize(&mut self) {
        self.settings.values_mut().for_each(Word::spell_switch);
    }

    fn allows(&self, access: Access) -> bool {
        matches!(access, Access::Tables { .. })
    }

    fn validate(&self, _: Common<'_>, at: &Cursor) -> Result<(), Error> {
        if minidb::Bug::from_str(&self.bug).is_err() {
            let names: Vec<_> = minidb::Bug::ALL.iter().map(|bug| bug.name()).collect();
            let error = at.at("bug").error(format_args!("unknown bug `{}`", self.bug));
            return Err(error.choose_from(&self.bug, &names));
        }
        let mut settings = minidb::Settings::default();
        for (key, value) in &self.settings {
            let at = at.at("settings").at(key);
            if !minidb::Settings::NAMES.contains(&key.as_str()) {
                return Err((at.key().error("minidb has no such setting"))
                    .choose_from(key, minidb::Settings::NAMES));
            }
            settings.set(key, &value.0).map_err(|cause| at.place().error(cause))?;
        }
        Ok(())
    }

    fn install(&self, root: &mut RootSpec, crashfarm: &Path) -> Result<()> {
        if !root.files.iter().any(|(guest_path, _)| guest_path == Path::new(PROGRAM)) {
            root.installed.push((PROGRAM.into(), crashfarm.to_owned()));
        }
        Ok(())
    }

    fn version(&self) -> Option<String> {
        Some(format!("minidb {}", env!("CARGO_PKG_VERSION")))
    }

    fn build(&self, common: Common<'_>, access: Access) -> Box<dyn Target> {
        let settings = self.settings.iter().map(|(name, value)| format!("{name}={value}"));
        let settings = settings.flat_map(|setting| ["--set".to_owned(), setting]);
        Box::new(Minidb {
            shell: Shell::new(common),
            wal: format!("/{}/minidb-wal", self.wal_volume),
            options: ["--bug".to_owned(), self.bug.clone()].into_iter().chain(settings).collect(),
            reader: TableReader {
                prefix: access.table_prefix(),
                list: "SELECT tablename FROM pg_tables WHERE schemaname = 'public';",
                by_heap: "",
                by_index: "",
            },
        })
    }
}

struct Minidb {
    shell: Shell,
    wal: String,
    options: Vec<String>,
    reader: TableReader,
}

impl Minidb {
    fn invocation(&self, action: &str) -> Spawn {
        self.shell.program([PROGRAM, action, "--data", "/data/minidb", "--wal", &self.wal])
    }

    fn serve(&self, session: &Session, options: &[String]) -> Result<Running> {
        let mut serve = self.invocation("serve");
        serve.argv.extend(["--listen".to_owned(), format!("0.0.0.0:{PORT}")]);
        serve.argv.extend_from_slice(options);
        start_database(session, serve)
    }
}

impl Target for Minidb {
    fn setup(&self) -> Vec<Spawn> {
        vec![self.invocation("init")]
    }

    fn start(&self, session: &Session) -> Result<Running> {
        self.serve(session, &self.options)
    }

    fn start_with_defaults(&self, session: &Session) -> Result<Running> {
        self.serve(session, &[])
    }

    fn dump(&self, session: &Session, running: &mut Running) -> Result<Option<Dump>> {
        self.reader.dump(session, running).map(Some)
    }

    fn check(&self, session: &Session, running: &mut Running) -> Result<()> {
        tables::write_and_read_back(&mut running.querier(session))
    }
}
