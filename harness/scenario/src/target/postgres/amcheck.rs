//! PostgreSQL's own check of its B-trees and heaps.
//!
//! The relations are chosen here rather than by a join: a server that has just recovered has no
//! catalog cached, and takes longer to plan a join than to check a small database.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use crashfarm_core::{Symptom, TargetFailure};

use crate::target::sql::{Querier, column};

/// Objects below this one come from `initdb`.
const FIRST_USER_OID: u32 = 16_384;
/// The catalogs that creating and dropping tables writes most.
const BUSY_CATALOGS: [&str; 4] = ["pg_class", "pg_index", "pg_type", "pg_database"];
/// The access methods that amcheck knows.
const HEAP: &str = "2";
const BTREE: &str = "403";
const DAMAGE_LINES_MAX: usize = 20;

pub fn check(querier: &mut Querier<'_>, with_catalogs: bool, major_version: u32) -> Result<()> {
    let first = if with_catalogs { 0 } else { FIRST_USER_OID };
    let lists = format!(
        "RESET enable_seqscan; RESET enable_sort; \
         SELECT oid, relname, relkind, relam FROM pg_class \
         WHERE oid >= '{first}' AND relpersistence <> 't' \
         AND (relkind <> 't' OR pg_relation_size(oid) <> '0'); \
         SELECT indexrelid, indrelid FROM pg_index WHERE indexrelid >= '{first}' AND indisvalid"
    );
    let mut lists = querier.ask("amcheck", &lists)?;
    let (indexes, relations) = (lists.pop().unwrap_or_default(), lists.pop().unwrap_or_default());
    let (mut heaps, mut btrees) = (BTreeMap::new(), BTreeSet::new());
    for row in &relations {
        let [oid, name, kind, method] = [0, 1, 2, 3].map(|index| column(row, index));
        let is_chosen = oid.parse().is_ok_and(|oid: u32| oid >= FIRST_USER_OID)
            || BUSY_CATALOGS.contains(&name);
        match kind {
            "r" | "m" | "t" if is_chosen && method == HEAP => drop(heaps.insert(oid, name)),
            "i" if method == BTREE => drop(btrees.insert(oid)),
            _ => {}
        }
    }

    // `bt_index_parent_check` would complain of states that a crash may legally leave.
    let chosen = indexes.iter().map(|row| (column(row, 0), column(row, 1)));
    let chosen = chosen.filter(|(index, heap)| btrees.contains(index) && heaps.contains_key(heap));
    let checks =
        chosen.map(|(index, _)| format!("SELECT amcheck.bt_index_check('{index}', true);"));
    querier.ask("amcheck", &checks.collect::<String>())?;
    if major_version < 14 {
        return Ok(());
    }
    let checks =
        heaps.keys().map(|oid| format!("SELECT blkno, msg FROM amcheck.verify_heapam('{oid}');"));
    let answers = querier.ask("amcheck", &checks.collect::<String>())?;
    let damage = heaps.values().zip(&answers).flat_map(|(name, rows)| {
        rows.iter().map(move |row| format!("{name} block {}: {}", column(row, 0), column(row, 1)))
    });
    match Vec::from_iter(damage.take(DAMAGE_LINES_MAX)).join("\n") {
        damage if damage.is_empty() => Ok(()),
        damage => {
            Err(TargetFailure::new(Symptom::Error, "amcheck finds damage in a heap", damage).into())
        }
    }
}
