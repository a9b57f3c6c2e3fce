//! The workloads that run a user's own SQL on PostgreSQL.

mod dumped;
mod files;
mod pgbench;
mod statements;
mod transactions;

use std::collections::BTreeMap;

use crashfarm_core::Dump;
pub use dumped::SqlFiles;
pub use pgbench::Pgbench;
pub use transactions::Transactions;

/// The writes that turn one dump into the other.
fn changes(before: &Dump, after: &Dump) -> BTreeMap<String, Option<String>> {
    let gone = before.keys().filter(|key| !after.contains_key(*key)).map(|key| (key, None));
    let new = after.iter().filter(|&(key, value)| before.get(key) != Some(value));
    let writes = gone.chain(new.map(|(key, value)| (key, Some(value))));
    writes.map(|(key, value)| (key.clone(), value.cloned())).collect()
}
