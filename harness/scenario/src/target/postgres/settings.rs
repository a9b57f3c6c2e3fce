//! The configuration file that a PostgreSQL server starts with. Later lines win.

use crashfarm_core::Seed;
use rand::seq::IndexedRandom;

use super::PostgresConfig;

/// It is written before each start. As a file rather than arguments, the settings give way to an
/// `ALTER SYSTEM` in a step; in memory, they stay off the disks under test.
pub const FILE: &str = "/dev/shm/scenario.conf";

/// A small server for a small guest. None of these bears on durability.
pub const DEFAULTS: &str = "listen_addresses = '*'
unix_socket_directories = ''
shared_buffers = 32MB
max_connections = 80
jit = off
";

/// For a workload that may do anything. It makes the lock table, and so a start, larger.
pub const FOR_ANY_WORK: &str = "max_prepared_transactions = 64\n";

/// What a server does not need for the second in which it is checked, and pays for at its start.
/// The size of the lock table stays, since `pg_dump` locks every table.
pub const WHILE_CHECKING: &str = "autovacuum = off
max_logical_replication_workers = 0
max_parallel_workers_per_gather = 0
max_pred_locks_per_transaction = 10
max_files_per_process = 100
shared_buffers = 8MB
checkpoint_flush_after = 0
update_process_title = off
";

/// One call in place of an fsync of each of a thousand files.
pub const SYNCFS: &str = "recovery_init_sync_method = syncfs\n";

/// By default the server asks for early writeback, and any later flush then saves what it has
/// failed to sync.
const NO_WRITEBACK_HINTS: &str = "checkpoint_flush_after = 0\nbgwriter_flush_after = 0\n";

/// The scenario's settings. `recording` is the seed and the number of a recording: every other one
/// has no writeback hints, and each has its own pick from `vary`.
pub fn of_scenario(config: &PostgresConfig, recording: Option<(Seed, u64)>) -> String {
    let is_unhinted = recording.is_some_and(|(_, number)| number.is_multiple_of(2));
    let picked = config.vary.iter().filter_map(|(name, values)| match recording {
        Some((seed, number)) => Some((name, values.choose(&mut seed.derive(number).rng(name))?)),
        None => Some((name, values.first()?)),
    });
    let quoted = |value: &str| value.replace('\\', "\\\\").replace('\'', "''");
    let lines =
        picked.chain(&config.settings).map(|(name, it)| format!("{name} = '{}'\n", quoted(&it.0)));
    is_unhinted.then(|| NO_WRITEBACK_HINTS.to_owned()).into_iter().chain(lines).collect()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use crashfarm_config::yaml::Word;

    use super::*;

    #[test]
    fn recordings_differ_by_their_seed_and_a_fixed_setting_wins() {
        let word = |text: &str| Word(text.to_owned());
        let config = PostgresConfig {
            vary: [("a".into(), vec![word("1"), word("2")])].into(),
            settings: [("checkpoint_flush_after".into(), word("it's"))].into(),
            ..PostgresConfig::default()
        };
        let of = |number| of_scenario(&config, Some((Seed(1), number)));
        assert_eq!(BTreeSet::from_iter((0..40).map(of)).len(), 4);
        assert_eq!(of(3), of(3));
        assert!(of(0).starts_with(NO_WRITEBACK_HINTS) && of(0).ends_with("after = 'it''s'\n"));
        assert_eq!(of_scenario(&config, None), "a = '1'\ncheckpoint_flush_after = 'it''s'\n");
    }
}
