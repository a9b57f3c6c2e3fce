//! What a scenario says of PostgreSQL.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use crashfarm_config::settings::{Common, check_not_blank, is_simple};
use crashfarm_config::yaml::{Cursor, Error, Word};
use crashfarm_core::Promise;
use crashfarm_image::RootSpec;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Postgres, host};
use crate::target::interface::{Abilities, Access, Target, TargetConfig};
use crate::target::sql::USER;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PostgresConfig {
    /// The host folder that holds `postgres` and `initdb`. Default: the newest installation.
    pub bindir: Option<PathBuf>,
    /// As in postgresql.conf.
    pub settings: BTreeMap<String, Word>,
    /// Settings with several values each, of which the seed picks one for each recording.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub vary: BTreeMap<String, Vec<Word>>,
    /// Further arguments for `initdb`, such as `--wal-segsize=1`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub initdb: Vec<String>,
    /// Whether the cluster has data checksums. Default: true.
    #[serde(skip_serializing_if = "Clone::clone")]
    pub checksums: bool,
    /// The volume that holds the WAL.
    pub wal_volume: String,
    /// A volume for a synchronous standby. After a crash it is promoted, and judged in the
    /// primary's place.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub standby: Option<String>,
    /// A shell command that makes the starting tables on the running server, such as `pgbench -i`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub setup: Option<String>,
    /// For `requests` and `script`: a shell command that prints KEY VALUE lines.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dump: Option<String>,
    /// A shell command for after each recovery. An exit other than 0 is a finding.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub check: Option<String>,
}

impl Default for PostgresConfig {
    fn default() -> Self {
        Self {
            bindir: None,
            settings: BTreeMap::new(),
            vary: BTreeMap::new(),
            initdb: Vec::new(),
            checksums: true,
            wal_volume: "wal".into(),
            standby: None,
            setup: None,
            dump: None,
            check: None,
        }
    }
}

fn check_setting(name: &str, values: &[Word], at: &Cursor) -> Result<(), Error> {
    let at = at.at(name);
    at.key().ensure(is_simple(name, "_."), "a setting's name is letters, digits, `_` and `.`")?;
    at.ensure(!values.is_empty(), "needs at least one value")?;
    let has_break = values.iter().any(|value| value.0.contains(['\n', '\r']));
    at.ensure(!has_break, "a setting's value is one line")
}

impl TargetConfig for PostgresConfig {
    fn abilities(&self) -> Abilities<'_> {
        Abilities {
            has_users_check: self.check.is_some(),
            is_built_in: self.shell_texts().is_empty(),
            ..Abilities::of_database(&self.wal_volume)
        }
    }

    fn normalize(&mut self) {
        let varied = self.vary.values_mut().flatten();
        self.settings.values_mut().chain(varied).for_each(Word::spell_switch);
    }

    fn allows(&self, access: Access) -> bool {
        !matches!(access, Access::Files | Access::Commands { port: Some(_) })
    }

    fn has_dump(&self) -> bool {
        self.dump.is_some()
    }

    fn shell_texts(&self) -> Vec<(&'static str, &str)> {
        let all = [("setup", &self.setup), ("dump", &self.dump), ("check", &self.check)];
        all.into_iter().filter_map(|(key, text)| Some((key, text.as_deref()?))).collect()
    }

    fn validate(&self, common: Common<'_>, at: &Cursor) -> Result<(), Error> {
        for (name, value) in &self.settings {
            check_setting(name, std::slice::from_ref(value), &at.at("settings"))?;
        }
        for (name, values) in &self.vary {
            check_setting(name, values, &at.at("vary"))?;
        }
        for (key, text) in self.shell_texts() {
            check_not_blank(Some(text), &at.at(key))?;
        }
        self.standby.iter().try_for_each(|it| common.check_volume_exists(it, &at.at("standby")))
    }

    fn validate_access(
        &self,
        access: Access,
        common: Common<'_>,
        at: &Cursor,
    ) -> Result<(), Error> {
        if !matches!(access, Access::Commands { .. }) {
            let why = "crashfarm itself reads back what this workload writes; remove this";
            return at.at("dump").key().ensure(self.dump.is_none(), why);
        }
        at.ensure(
            self.dump.is_some() || common.is_read_back || common.promise == Promise::Consistent,
            "this workload needs a `dump` that prints KEY VALUE lines, or `promise: consistent`",
        )
    }

    fn host_folder(&mut self) -> Option<(&'static str, &mut Option<PathBuf>)> {
        Some(("bindir", &mut self.bindir))
    }

    fn check_host(&mut self, at: &Cursor) -> Result<(), Error> {
        let find = || host::find_bindir(self.bindir.as_deref());
        if let Some(bindir) = at.at("bindir").look_up(find)? {
            host::check_settings(self.settings.keys(), &bindir, &at.at("settings"))?;
            host::check_settings(self.vary.keys(), &bindir, &at.at("vary"))?;
            self.bindir = Some(bindir);
        }
        Ok(())
    }

    fn install(&self, root: &mut RootSpec, _: &Path) -> Result<()> {
        let bindir = self.bindir.as_ref().context("the scenario has no `bindir`")?;
        root.installed.extend(crashfarm_image::postgres_files(bindir)?);
        root.users.push(USER.to_owned());
        Ok(())
    }

    fn user(&self) -> Option<&'static str> {
        Some(USER)
    }

    fn damaged_blocks(&self, path: &str, lost: &[Range<u64>]) -> Option<Vec<u64>> {
        super::blocks::damaged(path, lost)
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
