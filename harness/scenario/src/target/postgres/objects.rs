//! What PostgreSQL keeps besides the rows of ordinary tables, and what a crash must do to each.

use anyhow::Result;
use crashfarm_core::{Dump, Symptom, TargetFailure};

use crate::target::sql::{Querier, column};
use crate::target::tables::EXISTS;

/// A setting that has no effect on Linux, and so can hold any value.
pub const SPARE_SETTING: &str = "event_source";
/// The schema of the watched sequences' tables. Each has its sequence's name, and holds in the
/// column `n` the numbers that committed transactions have taken.
pub const TAKEN: &str = "crashfarm_taken";

/// The prepared transactions, replication slots, tablespaces, sequences and unlogged tables whose
/// names begin with `prefix`, and the spare setting if its value does.
pub fn dump(querier: &mut Querier<'_>, prefix: &str) -> Result<Dump> {
    let lists = format!(
        "RESET enable_seqscan; SELECT gid FROM pg_prepared_xact(); \
         SELECT slot_name FROM pg_get_replication_slots(); SELECT spcname FROM pg_tablespace; \
         SELECT relname FROM pg_class WHERE relkind = 'S' OR relkind = 'r' AND relpersistence = 'u'; \
         SELECT setting FROM pg_show_all_file_settings() WHERE name = '{SPARE_SETTING}'"
    );
    let lists = querier.ask("listing what is not a table", &lists)?;
    let (setting, others) = lists.split_last().map_or((&[][..], &[][..]), |it| (it.0, it.1));
    let names = others.iter().flatten().map(|row| (column(row, 0), EXISTS));
    let setting = setting.iter().map(|row| (SPARE_SETTING, column(row, 0)));
    let ours =
        names.chain(setting).filter(|it| it.0.starts_with(prefix) || it.1.starts_with(prefix));
    Ok(ours.map(|(key, value)| (key.to_owned(), value.to_owned())).collect())
}

/// After a recovery, every unlogged table must be readable and empty. amcheck reads their indexes.
pub fn check_unlogged_tables(querier: &mut Querier<'_>) -> Result<()> {
    let list = "SELECT oid::regclass FROM pg_class WHERE relpersistence = 'u' AND relkind = 'r' \
                AND pg_last_wal_replay_lsn() IS NOT NULL";
    let count = |table: &str| format!("SELECT count(*) FROM ONLY {table} HAVING count(*) > 0");
    let complaint = "the recovery left rows in an unlogged table";
    expect_no_rows(querier, "reading the unlogged tables", list, count, complaint)
}

/// No watched sequence may be about to give out a number again.
pub fn check_sequences(querier: &mut Querier<'_>) -> Result<()> {
    let list =
        format!("SELECT relname FROM pg_class WHERE relnamespace = to_regnamespace('{TAKEN}')");
    let ahead = |name: &str| {
        format!(
            "SELECT n FROM {TAKEN}.{name} t, {name} WHERE n > last_value - (NOT is_called)::int"
        )
    };
    let complaint = "a sequence has gone back behind a number that it gave out";
    expect_no_rows(querier, "reading the sequences", &list, ahead, complaint)
}

/// Runs a query for each name that `list` gives. None may return a row.
fn expect_no_rows(
    querier: &mut Querier<'_>,
    doing: &str,
    list: &str,
    query: impl Fn(&str) -> String,
    complaint: &str,
) -> Result<()> {
    for row in querier.ask(doing, list)?.iter().flatten() {
        let name = column(row, 0);
        if let Some(found) = querier.ask(doing, &query(name))?.iter().flatten().next() {
            let evidence = format!("{name}: {}", column(found, 0));
            return Err(TargetFailure::new(Symptom::Inconsistent, complaint, evidence).into());
        }
    }
    Ok(())
}
