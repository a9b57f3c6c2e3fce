//! The rows of all ordinary tables of a database, read by SQL alone. Unlike `pg_dump`, this can look
//! at a transaction from within.

use crashfarm_core::{Dump, text};

use super::pg_dump::row_key;
use crate::target::sql::{Rows, column};
use crate::target::tables::PROBE_TABLE;

/// Each table is a key with its columns, and each distinct row a key with its count.
pub fn dump<E>(mut ask: impl FnMut(&str) -> Result<Vec<Rows>, E>) -> Result<Dump, E> {
    let list = format!(
        "SELECT format('%s.%I', relnamespace::regnamespace, relname), \
           (SELECT string_agg(attname || ' ' || format_type(atttypid, atttypmod), ', ' ORDER BY attnum) \
            FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped) \
         FROM pg_class c WHERE oid >= '16384' AND relkind = 'r' AND relpersistence = 'p' \
         AND relname <> '{PROBE_TABLE}'"
    );
    let tables = ask(&list)?.pop().unwrap_or_default();
    let reads = tables.iter().map(|table| {
        format!("SELECT ROW(t.*)::text, count(*) FROM ONLY {} t GROUP BY 1;", column(table, 0))
    });
    let mut dump = Dump::new();
    for (table, rows) in tables.iter().zip(ask(&reads.collect::<String>())?) {
        let name = column(table, 0);
        dump.insert(format!("TABLE {name}"), format!("({})", column(table, 1)));
        dump.extend(rows.iter().map(|row| {
            let fields = column(row, 0).strip_prefix('(').and_then(|it| it.strip_suffix(')'));
            let copies: u64 = column(row, 1).parse().unwrap_or_default();
            (row_key(name, fields.unwrap_or_default()), text::count(copies, "row"))
        }));
    }
    Ok(dump)
}
