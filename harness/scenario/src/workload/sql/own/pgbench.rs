//! Scripts in pgbench's syntax, run by several clients at once.
//!
//! Each run of a script is one transaction, to which a row of our own is added. That row must
//! survive its ack. Whether the script's rows agree with each other is for the target's `check`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use crashfarm_config::yaml::{Cursor, Error, Word};
use rand::RngExt;
use rand::seq::IndexedRandom;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::files;
use super::files::SqlFile;
use super::statements::{Control, Statement, split};
use crate::target::sql::{DATABASE, SqlError, column};
use crate::target::{Access, tables};
use crate::workload::interface::{Length, OPS_MAX, Workload, WorkloadContext};
use crate::workload::recorder::CLIENTS_MAX;
use crate::workload::scheduler::OpPermit;
use crate::workload::sql::client::{Client, ConnectionLost, Transaction};

const COMMITS: &str = "crashfarm_commits";
const DRY_RUN_OPS: u64 = 8;
/// The server works out the expressions of `\set`, and lacks this one before version 17.
const RANDOM: &str = "CREATE FUNCTION public.crashfarm_random(low bigint, high bigint) RETURNS bigint \
    LANGUAGE sql AS 'SELECT low + floor(random() * (high - low + 1))::bigint'";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Pgbench {
    /// Host files, or folders of them. Each is one transaction, and the seed picks among them.
    pub files: Vec<PathBuf>,
    /// Variables, as with `pgbench -D`. There are always `client_id`, and `scale`, by default 1.
    pub define: BTreeMap<String, Word>,
    /// Concurrent connections, 64 at most.
    pub clients: u32,
    /// Transactions over all clients, in each round.
    pub ops: u64,
    /// Transactions between checkpoints; 0 for none.
    pub checkpoint_every: u64,
}

impl Default for Pgbench {
    fn default() -> Self {
        let (files, define) = Default::default();
        Self { files, define, clients: 4, ops: 300, checkpoint_every: 100 }
    }
}

/// A statement of a script.
#[derive(Debug, PartialEq)]
struct Command {
    place: String,
    tokens: Vec<String>,
    /// If its answer's columns become variables: what their names begin with.
    stores: Option<String>,
}

/// The commands of a script, from its `BEGIN` to just before its commit.
fn parse(file: &SqlFile) -> Result<Vec<Command>> {
    let command = |line: usize, statement: &Statement<'_>| Command {
        place: format!("{}:{line}", file.name),
        tokens: statement.tokens.iter().map(|it| (*it).to_owned()).collect(),
        stores: None,
    };
    let (mut begin, mut all, mut has_ended) = (None, Vec::<Command>::new(), false);
    for statement in split(&file.text.replace("\r\n", "\n").replace("\\\n", " "))? {
        let (line, text) = (statement.line, statement.text());
        ensure!(!has_ended, "line {line}: a script is one transaction; put this in another file");
        match (&Vec::from_iter(text.split_whitespace())[..], statement.control()?) {
            (["\\set", name, expression @ ..], _) => {
                let select = format!("SELECT ({}) AS \"{name}\"", expression.join(" "));
                let mut set =
                    Command { stores: Some(String::new()), ..command(line, &split(&select)?[0]) };
                let calls = set.tokens.iter_mut().filter(|it| it.eq_ignore_ascii_case("random"));
                calls.for_each(|it| it.insert_str(0, "public.crashfarm_"));
                all.push(set);
            }
            (["\\gset", prefix @ ..], _) => {
                all.last_mut().context("\\gset follows no query")?.stores = Some(prefix.concat());
            }
            (["\\sleep", ..], _) => {}
            ([other, ..], _) if other.starts_with('\\') => {
                bail!("line {line}: {other} is not supported, but only \\set, \\gset and \\sleep")
            }
            (_, Some(Control::Begin)) => begin = Some(command(line, &statement)),
            (_, Some(Control::Commit)) => has_ended = true,
            (_, Some(Control::Rollback)) => bail!("line {line}: a script must commit"),
            (_, None) => all.push(command(line, &statement)),
        }
    }
    ensure!(!all.is_empty(), "it holds no statement");
    let begin = begin.unwrap_or_else(|| command(1, &Statement { line: 1, tokens: vec!["BEGIN"] }));
    Ok([begin].into_iter().chain(all).collect())
}

/// `seed` lies between 0 and 1.
fn run(
    script: &[Command],
    client: &mut Client<'_>,
    variables: &mut BTreeMap<String, String>,
    seed: f64,
) -> Result<(), SqlError> {
    client.query(&format!("SELECT setseed({seed})"))?;
    for Command { place, tokens, stores } in script {
        let filled = tokens.iter().map(|token| {
            token.strip_prefix(':').and_then(|name| variables.get(name)).unwrap_or(token).as_str()
        });
        let answer = client.query(&filled.collect::<String>()).map_err(|error| error.at(place))?;
        if let Some((prefix, row)) = stores.as_ref().zip(answer.iter().flatten().next()) {
            let columns = row.columns().iter().enumerate();
            variables
                .extend(columns.map(|(at, it)| {
                    (format!("{prefix}{}", it.name()), column(row, at).to_owned())
                }));
        }
    }
    Ok(())
}

impl Pgbench {
    fn scripts(&self) -> Result<Vec<Vec<Command>>> {
        let files = files::read_all(&self.files)?;
        files.iter().map(|file| parse(file).with_context(|| file.name.clone())).collect()
    }

    fn work(
        &self,
        context: &WorkloadContext<'_>,
        scripts: &[Vec<Command>],
        client: &mut Client<'_>,
        index: u32,
    ) -> Result<(), ConnectionLost> {
        let given = self.define.iter().map(|(name, value)| (name.clone(), value.0.clone()));
        let always =
            [("scale".to_owned(), "1".to_owned()), ("client_id".to_owned(), index.to_string())];
        let mut variables = always.into_iter().chain(given).collect();
        while let Some(ref _permit @ OpPermit { number, serial, .. }) = context.scheduler.permit() {
            let (mut rng, mut own) = (context.seed.rng(number), Transaction::default());
            own.insert(COMMITS, [(serial, tables::value(format_args!("t{serial}"), 0))]);
            let ran = match scripts.choose(&mut rng) {
                Some(script) => run(script, client, &mut variables, rng.random()),
                None => client.query("BEGIN").map(drop),
            };
            match ran.and_then(|()| {
                client.query(&format!("SET LOCAL search_path = public; {}", own.sql()))
            }) {
                Ok(_) => drop(client.commit_open(own.into_writes())?),
                Err(error) => client.fail(error)?,
            }
            if (number + 1).is_multiple_of(self.checkpoint_every) {
                client.checkpoint("CHECKPOINT")?;
            }
        }
        Ok(())
    }
}

impl Workload for Pgbench {
    fn access(&self) -> Access {
        Access::Tables { prefix: COMMITS, changes_catalogs: true }
    }

    fn needs_postgres(&self) -> bool {
        true
    }

    fn schema(&self) -> Vec<(&'static str, String)> {
        let all = [tables::probe_schema(), tables::create(COMMITS), RANDOM.to_owned()];
        vec![(DATABASE, all.join("; "))]
    }

    fn length(&self) -> Length {
        Length::Ops(self.ops)
    }

    fn dry_run_ops(&self) -> u64 {
        DRY_RUN_OPS
    }

    fn validate(&self, at: &Cursor) -> Result<(), Error> {
        at.at("files").ensure(!self.files.is_empty(), "needs at least one file")?;
        at.at("ops").ensure_within(self.ops, 1, OPS_MAX)?;
        at.at("clients").ensure_within(self.clients, 1, CLIENTS_MAX)
    }

    fn host_key(&self) -> Option<&'static str> {
        Some("files")
    }

    fn check_host(&self, at: &Cursor) -> Result<(), Error> {
        files::check_host(&self.files, at, || self.scripts())
    }

    fn host_files(&self) -> Result<Vec<PathBuf>> {
        files::list(&self.files)
    }

    fn drive(&self, context: &WorkloadContext<'_>) -> Result<()> {
        // A finding is replayed without the files, and its further writes are then only our rows.
        let scripts = if context.ends_by_kill { Vec::new() } else { self.scripts()? };
        context.with_clients(self.clients, |index| {
            // A client that is gone has said why.
            if let Some(mut client) = Client::connect(context, index)? {
                self.work(context, &scripts, &mut client, index).ok();
            }
            Ok(())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn script(text: &str) -> Result<Vec<(String, Option<String>)>> {
        let commands = parse(&SqlFile { name: "a.sql".into(), text: text.into() })?;
        Ok(commands.into_iter().map(|it| (it.tokens.concat(), it.stores)).collect())
    }

    #[test]
    fn a_script_becomes_one_transaction_of_plain_sql() {
        let text = "\\set id random(1, \\\r\n 9 * :scale)\r\nBEGIN READ WRITE;\nSELECT :id AS n \\gset my_\nEND;";
        let expected = [
            ("BEGIN READ WRITE", None),
            ("SELECT (public.crashfarm_random(1, 9 * :scale)) AS \"id\"", Some("")),
            ("SELECT :id AS n ", Some("my_")),
        ];
        assert_eq!(
            script(text).unwrap(),
            expected.map(|(a, b)| (a.to_owned(), b.map(str::to_owned)))
        );
    }

    #[test]
    fn what_is_not_supported_is_named() {
        assert!(script("\\if 1").unwrap_err().to_string().contains("\\if is not supported"));
        assert!(script("a; commit; b").unwrap_err().to_string().contains("one transaction"));
    }
}
