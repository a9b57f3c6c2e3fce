//! All that PostgreSQL's databases hold, as `pg_dump` shows it, turned into keys and values.
//!
//! Each object is a key with its definition, and each distinct row a key with its count. Left out
//! is what a crash may change: the rows of unlogged tables, the positions of sequences, and order.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result};
use crashfarm_agent::protocol::{PATH, Spawn};
use crashfarm_config::settings::Common;
use crashfarm_core::{Dump, text};
use crashfarm_machine::{Session, Shell};
use xxhash_rust::xxh3::xxh3_64;

use crate::target::sql::{DATABASE, Querier, USER, column};
use crate::target::tables::{EXISTS, PROBE_TABLE, database_prefix};

const FOOTER: &str = "--\n-- PostgreSQL database dump complete\n";
/// Printed before the first object that needs them, so they wander when another is lost. An
/// object's heading names its tablespace too.
const WANDERING: [&str; 2] =
    ["SET default_tablespace = ", "SET default_table_access_method = heap;"];
/// A longer row is known by its start and a hash.
const ROW_CHARS_MAX: usize = 100;

/// The installation's client programs, run in the guest.
#[derive(Clone)]
pub struct PostgresTools {
    shell: Shell,
    bindir: PathBuf,
}

impl PostgresTools {
    pub fn new(shell: Shell, bindir: PathBuf) -> PostgresTools {
        PostgresTools { shell, bindir }
    }

    pub fn program<'a>(&self, name: &str, arguments: impl IntoIterator<Item = &'a str>) -> Spawn {
        let mut spawn = self.shell.program([self.bindir.join(name).to_string_lossy()]);
        spawn.argv.extend(arguments.into_iter().map(str::to_owned));
        spawn
    }

    /// A client program, connected to a database.
    pub fn command(&self, name: &str, database: &str, arguments: &[&str]) -> Spawn {
        let mut spawn = self.program(name, arguments.iter().copied());
        spawn.env.extend(connection(database).map(|(name, it)| (name.to_owned(), it.to_owned())));
        spawn
    }

    /// What runs a scenario's own commands: they find the programs by name, and those the server.
    pub fn shell(&self, scenario: Common<'_>) -> Shell {
        let rest = scenario.env.get("PATH").map_or(PATH, |path| &path.0);
        let shell =
            self.shell.clone().with_variable("PATH", format!("{}:{rest}", self.bindir.display()));
        let unset = connection(DATABASE).into_iter().filter(|it| !scenario.env.contains_key(it.0));
        unset.fold(shell, |shell, (name, value)| shell.with_variable(name, value))
    }

    /// Dumps every database but the templates.
    pub fn dump(&self, session: &Session, querier: &mut Querier<'_>) -> Result<Dump> {
        let list = "SELECT datname FROM pg_database WHERE datallowconn AND NOT datistemplate";
        let mut dump = Dump::new();
        for row in querier.ask("listing the databases", list)?.iter().flatten() {
            let database = column(row, 0);
            let scope = database_prefix(database);
            let entries = self.dump_database(session, database)?.into_iter();
            dump.extend(entries.map(|(key, value)| (format!("{scope}{key}"), value)));
            dump.insert(format!("DATABASE {database}"), EXISTS.to_owned());
        }
        Ok(dump)
    }

    fn dump_database(&self, session: &Session, database: &str) -> Result<Dump> {
        // The check after a recovery writes to the probe table, and may itself be crashed.
        let probe = format!("--exclude-table-data=public.{PROBE_TABLE}");
        let command = self.command("pg_dump", database, &["--no-unlogged-table-data", &probe]);
        let finished = session.run(command, session.timeouts.check.0)?.or_failure("pg_dump")?;
        let dump = parse(&text::decode(&finished.stdout));
        dump.context("pg_dump's output has a form that is not known")
    }
}

/// The variables that lead to a database. As an argument, its name could be taken for a connection
/// string.
fn connection(database: &str) -> [(&'static str, &str); 5] {
    [
        ("PGHOST", "127.0.0.1"),
        ("PGUSER", USER),
        ("PGDATABASE", database),
        ("PGSSLMODE", "disable"),
        ("PGGSSENCMODE", "disable"),
    ]
}

/// `None` unless the script is complete. What stands before the first object and after the last is
/// no content: versions, settings, and the random key of `\restrict`.
fn parse(script: &str) -> Option<Dump> {
    let (body, _) = script.rsplit_once(FOOTER)?;
    let mut lines = body.split('\n');
    let mut objects: Vec<(String, Vec<&str>)> = Vec::new();
    let mut rows: BTreeMap<String, u64> = BTreeMap::new();
    while let Some(line) = lines.next() {
        match (heading(line), objects.last_mut()) {
            (Some(name), _) => objects.push((name, Vec::new())),
            (None, None) => {}
            (None, Some((name, definition))) => match name.strip_prefix("TABLE DATA ") {
                Some(table) if line.ends_with(" FROM stdin;") => {
                    for row in lines.by_ref().take_while(|row| *row != "\\.") {
                        *rows.entry(row_key(table, row)).or_default() += 1;
                    }
                }
                _ if WANDERING.iter().any(|start| line.starts_with(start)) => {}
                _ => definition.push(line),
            },
        }
    }
    // Names repeat, as those of overloaded operators do.
    let mut namesakes: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for (name, lines) in objects.into_iter().filter(|(name, _)| !name.starts_with("SEQUENCE SET "))
    {
        let is_text = |line: &&str| !matches!(*line, "" | "--");
        if let (Some(first), Some(last)) =
            (lines.iter().position(is_text), lines.iter().rposition(is_text))
        {
            namesakes.entry(name).or_default().push(lines[first..=last].join("\n"));
        }
    }
    let definitions = namesakes.into_iter().map(|(name, mut texts)| {
        texts.sort();
        (name, texts.join("\n"))
    });
    let rows = rows.into_iter().map(|(key, count)| (key, text::count(count, "row")));
    Some(definitions.chain(rows).collect())
}

/// `TABLE public.t`, from `-- Name: t; Type: TABLE; Schema: public; Owner: postgres`.
fn heading(line: &str) -> Option<String> {
    let fields = line.strip_prefix("-- Name: ").or(line.strip_prefix("-- Data for Name: "))?;
    let (name, fields) = fields.split_once("; Type: ")?;
    let (kind, fields) = fields.split_once("; Schema: ")?;
    let (schema, fields) = fields.split_once("; Owner: ")?;
    let schema = if schema == "-" { String::new() } else { format!("{schema}.") };
    let place =
        fields.split_once("; Tablespace: ").map(|(_, tablespace)| format!(" in {tablespace}"));
    Some(format!("{kind} {schema}{name}{}", place.unwrap_or_default()))
}

pub(super) fn row_key(table: &str, row: &str) -> String {
    match row.char_indices().nth(ROW_CHARS_MAX) {
        Some((end, _)) => format!("{table} ({}… {:016x})", &row[..end], xxh3_64(row.as_bytes())),
        None => format!("{table} ({row})"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(name: &str, kind: &str, text: &str) -> String {
        let lead = if kind == "TABLE DATA" { "Data for " } else { "" };
        format!(
            "--\n-- {lead}Name: {name}; Type: {kind}; Schema: public; Owner: me\n--\n\n{text}\n\n\n"
        )
    }

    fn script(key: &str, rows: &[&str], sequence: u32) -> String {
        let rows: String = rows.iter().map(|row| format!("{row}\n")).collect();
        [
            format!("--\n-- PostgreSQL database dump\n--\n\n\\restrict {key}\n\n"),
            entry("+", "OPERATOR", "CREATE OPERATOR two;"),
            entry("+", "OPERATOR", "CREATE OPERATOR one;\n\nSET default_tablespace = '';"),
            entry("t", "TABLE", "CREATE TABLE public.t (\n    v text\n);"),
            entry("t", "TABLE DATA", &format!("COPY public.t (v) FROM stdin;\n{rows}\\.")),
            entry(
                "s",
                "SEQUENCE SET",
                &format!("SELECT pg_catalog.setval('s', {sequence}, true);"),
            ),
            format!("{FOOTER}--\n\n\\unrestrict {key}\n\n"),
        ]
        .concat()
    }

    #[test]
    fn objects_and_rows_become_keys() {
        let like_a_heading = "-- Name: a; Type: b; Schema: c; Owner: d";
        let dump = parse(&script("k", &["x", "", like_a_heading, "x"], 1)).unwrap();
        let pairs: Vec<_> = dump.iter().map(|(key, value)| (&**key, &**value)).collect();
        let expected = [
            ("OPERATOR public.+", "CREATE OPERATOR one;\nCREATE OPERATOR two;"),
            ("TABLE public.t", "CREATE TABLE public.t (\n    v text\n);"),
            ("public.t ()", "1 row"),
            (&format!("public.t ({like_a_heading})"), "1 row"),
            ("public.t (x)", "2 rows"),
        ];
        assert_eq!(pairs, expected);
    }

    #[test]
    fn only_what_is_not_promised_may_differ() {
        let (long, other) = ("é".repeat(500) + "1", "é".repeat(500) + "2");
        let dump = parse(&script("k", &["a", &long], 1));
        assert_eq!(dump, parse(&script("other", &[&long, "a"], 33)));
        assert_ne!(dump, parse(&script("k", &["a", &other], 1)));
        assert_ne!(dump, parse(&script("k", &["a", "a", &long], 1)));
    }

    #[test]
    fn a_script_without_its_end_is_refused() {
        assert_eq!(parse(&entry("t", "TABLE", "CREATE TABLE t ();")), None);
    }
}
