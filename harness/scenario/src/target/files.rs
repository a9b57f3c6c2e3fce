//! The files of a folder that one command changes. This is the target of `crashfarm check`.

use std::path::Path;

use anyhow::Result;
use crashfarm_agent::protocol::Spawn;
use crashfarm_config::settings::{Common, check_not_blank};
use crashfarm_config::yaml::{Cursor, Error};
use crashfarm_core::attributes_row;
use crashfarm_core::posix::{Body, Tree};
use crashfarm_core::{
    Dump, FOLDER_VALUE, FileRule, Promise, SPECIAL_VALUE, file_value, link_value, text,
};
use crashfarm_image::RootSpec;
use crashfarm_machine::{Finished, Session, Shell};
use globset::{GlobBuilder, GlobSet};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::file_values::FileValues;
use super::interface::{Abilities, Access, Target, TargetConfig};
use super::server::Running;

/// The one key of a dump that a command has printed.
pub const OUTPUT_KEY: &str = "the output of --dump";

/// With no key, a file that exists before and after must be the old one or the new one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct FilesConfig {
    /// New files, too, must be absent or whole.
    pub atomic: bool,
    /// Globs of the files that do not matter. One with no `/` matches in any folder.
    pub ignore: Vec<String>,
    /// Judge by this shell command's output, which must be that of before or of after.
    pub dump: Option<String>,
    /// Judge by this shell command's exit code.
    pub verify: Option<String>,
    /// Each state must be the command's result, or become it when the command runs again.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub rerun: bool,
}

impl FilesConfig {
    /// What a glob matches is ignored with all that it holds.
    pub fn ignored(&self) -> Result<GlobSet, globset::Error> {
        let mut set = GlobSet::builder();
        for glob in self.ignore.iter().map(|glob| glob.trim_end_matches('/')) {
            let from = if glob.contains('/') { "" } else { "**/" };
            let glob = glob.trim_start_matches("./").trim_start_matches('/');
            for below in ["", "/**"] {
                set.add(
                    GlobBuilder::new(&format!("{from}{glob}{below}"))
                        .literal_separator(true)
                        .build()?,
                );
            }
        }
        set.build()
    }
}

impl TargetConfig for FilesConfig {
    fn abilities(&self) -> Abilities<'_> {
        Abilities {
            wal_volume: None,
            has_server: false,
            has_repeatable_setup: false,
            has_users_check: false,
            is_built_in: true,
        }
    }

    fn allows(&self, access: Access) -> bool {
        access == Access::Files
    }

    fn validate(&self, common: Common<'_>, at: &Cursor) -> Result<(), Error> {
        check_not_blank(self.dump.as_deref(), &at.at("dump"))?;
        check_not_blank(self.verify.as_deref(), &at.at("verify"))?;
        self.ignored().map_err(|error| at.at("ignore").error(error))?;
        at.at("atomic").ensure(
            !self.atomic || !self.runs_programs(),
            "`dump`, `verify` and `rerun` replace this rule",
        )?;
        at.ensure(common.volumes.len() == 1, "takes exactly one volume")?;
        at.ensure(common.promise != Promise::Consistent, "needs the promise `prefix` or `durable`")
    }

    fn install(&self, _: &mut RootSpec, _: &Path) -> Result<()> {
        Ok(())
    }

    fn file_rule(&self) -> Option<FileRule> {
        Some(match self {
            FilesConfig { dump: None, verify: Some(_), .. } => FileRule::Anything,
            FilesConfig { rerun: true, .. } => FileRule::Result,
            FilesConfig { atomic: true, .. } => FileRule::Atomic,
            _ => FileRule::NoLoss,
        })
    }

    fn runs_command_again(&self) -> bool {
        self.rerun
    }

    fn sole_judge(&self, promise: Promise) -> Option<&'static str> {
        let verify = self.verify.as_ref().filter(|_| promise != Promise::Durable);
        self.dump.as_ref().map(|_| "--dump").or(verify.map(|_| "--verify"))
    }

    fn runs_programs(&self) -> bool {
        self.dump.is_some() || self.verify.is_some() || self.rerun
    }

    fn build(&self, common: Common<'_>, _: Access) -> Box<dyn Target> {
        let needs_all = self.rerun || common.promise == Promise::Durable;
        let ignored = self.ignored().unwrap_or_default();
        Box::new(Files {
            config: self.clone(),
            shell: Shell::of_user(common),
            ignored,
            needs_values: needs_all || self.verify.is_none(),
            needs_attributes: needs_all,
            values: FileValues::new(common.volumes.values().any(|it| it.copy_of.is_some())),
        })
    }
}

struct Files {
    config: FilesConfig,
    shell: Shell,
    ignored: GlobSet,
    /// Whether anything is judged by the files' contents.
    needs_values: bool,
    /// The same for their modes and extended attributes.
    needs_attributes: bool,
    values: FileValues,
}

impl Files {
    fn run(&self, session: &Session, name: &str, text: &str) -> Result<Finished> {
        Ok(session.run(self.shell.command(text), session.timeouts.check.0)?.or_failure(name)?)
    }

    /// The errors of a dump. Those that a second one lacks, with the same output, only told of a
    /// recovery that has worked.
    fn lasting_errors(&self, session: &Session, dump: &str, first: &Finished) -> Result<String> {
        if first.stderr().is_empty() {
            return Ok(String::new());
        }
        let again = session.poll(self.shell.command(dump), session.timeouts.check.0)?;
        Ok(if again.is_success() && again.stdout == first.stdout {
            again.stderr()
        } else {
            first.stderr()
        })
    }

    fn values_in(&self, tree: &Tree, is_reference: bool) -> Result<Dump> {
        let judged = tree.walk().skip(1).filter(|(path, _)| !self.ignored.is_match(path));
        let mut values = Dump::new();
        for (path, inode) in judged {
            let node = tree.node(inode);
            let value = match &node.body {
                Body::File(_) => self.values.of(tree, inode, is_reference)?,
                Body::Folder(_) => FOLDER_VALUE.to_owned(),
                Body::Link(target) => link_value(target),
                Body::Special => SPECIAL_VALUE.to_owned(),
            };
            values.extend(
                self.needs_attributes.then(|| attributes_row(&path, node.mode, &node.extended)),
            );
            values.insert(path, value);
        }
        Ok(values)
    }
}

impl Target for Files {
    fn setup(&self) -> Vec<Spawn> {
        Vec::new()
    }

    fn client_shell(&self) -> Option<Shell> {
        Some(self.shell.clone())
    }

    fn start(&self, _: &Session) -> Result<Running> {
        Ok(Running::default())
    }

    fn dump(&self, session: &Session, running: &mut Running) -> Result<Option<Dump>> {
        if let Some(dump) = &self.config.dump {
            let finished = self.run(session, "--dump", dump)?;
            running.last_dump.stderr = self.lasting_errors(session, dump, &finished)?;
            let output = finished.stdout;
            let value = file_value(&output[..], output.len() as u64)?;
            let last_line = text::last_lines(&text::decode(&output), 1);
            let value = if last_line.is_empty() {
                value
            } else {
                format!("{value}, ending in {last_line}")
            };
            return Ok(Some(Dump::from([(OUTPUT_KEY.to_owned(), value)])));
        }
        if !self.needs_values {
            return Ok(None);
        }
        if let Some(volumes) = session.posix_volumes() {
            return self.values_in(&volumes.tree(0)?, running.is_reference).map(Some);
        }
        let all = session.file_values(0, self.needs_attributes)?.into_iter();
        Ok(Some(all.filter(|(key, _)| !self.ignored.is_match(key.trim_end_matches('/'))).collect()))
    }

    fn check(&self, session: &Session, _: &mut Running) -> Result<()> {
        self.config.verify.iter().try_for_each(|text| self.run(session, "--verify", text).map(drop))
    }
}
