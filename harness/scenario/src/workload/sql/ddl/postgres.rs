//! The changes that only PostgreSQL knows. Each leads to a place where it syncs by itself, and not
//! through a checkpoint.

use rand::RngExt;
use rand::seq::IndexedRandom;
use rand_chacha::ChaCha8Rng;

use super::copy_database;
use crate::target::postgres::objects::{SPARE_SETTING, TAKEN};
use crate::target::tables::EXISTS;
use crate::workload::sql::client::{Client, ConnectionLost, Transaction};

/// What is done once in a recording, by whichever client comes to it.
#[derive(Clone, Copy)]
pub enum Milestone {
    Tablespace,
    Sequence,
    Unlogged,
    Slots,
    Setting,
    CopyFiles,
    RewriteCatalogs,
}

/// Each with how far into the recording it comes, in percent.
pub const MILESTONES: [(u64, Milestone); 8] = [
    (10, Milestone::Tablespace),
    (15, Milestone::Unlogged),
    (20, Milestone::Sequence),
    (25, Milestone::Slots),
    (40, Milestone::CopyFiles),
    (45, Milestone::RewriteCatalogs),
    (50, Milestone::Setting),
    (80, Milestone::Sequence),
];

/// One client's part in them.
pub struct Extras {
    pub major_version: u32,
    /// The tablespace that it has made, if any.
    pub tablespace: Option<String>,
}

/// A statement after which a key exists, or does not.
fn making(statement: String, name: &str, exists: bool) -> Transaction {
    let mut change = Transaction::default();
    change.push(statement, [(name.to_owned(), exists.then(|| EXISTS.to_owned()))]);
    change
}

impl Extras {
    pub fn reach(
        &mut self,
        milestone: Milestone,
        client: &mut Client<'_>,
        serial: u64,
    ) -> Result<(), ConnectionLost> {
        match milestone {
            Milestone::Tablespace => self.make_tablespace(client, &format!("ddl_space_{serial}")),
            Milestone::Sequence => take_numbers(client, &format!("ddl_numbers_{serial}")),
            Milestone::Unlogged => fill_unlogged(client, &format!("ddl_unlogged_{serial}")),
            Milestone::Slots => make_slots(client, serial),
            Milestone::Setting => {
                let (value, mut change) = (format!("ddl_{serial}"), Transaction::default());
                let statement = format!("ALTER SYSTEM SET {SPARE_SETTING} = '{value}'");
                change.push(statement, [(SPARE_SETTING.to_owned(), Some(value))]);
                client.autocommit(change).map(drop)
            }
            // Before version 15 there is no other way.
            Milestone::CopyFiles if self.major_version < 15 => Ok(()),
            Milestone::CopyFiles => {
                client.autocommit(copy_database(serial, " STRATEGY FILE_COPY")).map(drop)
            }
            // Their files are named in `pg_filenode.map`: the database's, and the shared one.
            Milestone::RewriteCatalogs => {
                client.send("VACUUM FULL pg_class, pg_tablespace").map(drop)
            }
        }
    }

    fn make_tablespace(
        &mut self,
        client: &mut Client<'_>,
        name: &str,
    ) -> Result<(), ConnectionLost> {
        // Older minor releases lack the setting, and would need a folder made for them.
        let allow = "SELECT set_config(name, 'on', false) FROM pg_settings \
                     WHERE name = 'allow_in_place_tablespaces'";
        let create = making(format!("CREATE TABLESPACE {name} LOCATION ''"), name, true);
        if client.has_rows(allow)? && client.autocommit(create)? {
            self.tablespace = Some(name.to_owned());
        }
        Ok(())
    }

    /// Gives a table or its index new files, which are written past the shared buffers.
    pub fn rewrite(
        &self,
        client: &mut Client<'_>,
        table: &str,
        rng: &mut ChaCha8Rng,
    ) -> Result<(), ConnectionLost> {
        let ways = [format!("VACUUM FULL {table}"), format!("REINDEX TABLE {table}")];
        let statement = match self.tablespace.as_ref().filter(|_| rng.random()) {
            Some(space) => format!("ALTER TABLE {table} SET TABLESPACE {space}"),
            None => ways.choose(rng).cloned().unwrap_or_default(),
        };
        client.send(&statement).map(drop)
    }
}

/// The server logs a sequence some numbers ahead, so it takes several transactions to pass those.
fn take_numbers(client: &mut Client<'_>, name: &str) -> Result<(), ConnectionLost> {
    let create = format!(
        "CREATE SEQUENCE {name}; CREATE SCHEMA IF NOT EXISTS {TAKEN}; CREATE TABLE {TAKEN}.{name} (n bigint)"
    );
    if client.commit(making(create, name, true))? {
        let take = format!(
            "INSERT INTO {TAKEN}.{name} SELECT nextval('{name}') FROM generate_series(1, 25)"
        );
        (0..3).try_for_each(|_| client.send(&take).map(drop))?;
    }
    Ok(())
}

/// It has more rows than a small buffer pool holds, so that some reach its file.
fn fill_unlogged(client: &mut Client<'_>, name: &str) -> Result<(), ConnectionLost> {
    let create = format!(
        "CREATE UNLOGGED TABLE {name} (id int PRIMARY KEY, v text); \
         CREATE INDEX ON {name} USING spgist (v); \
         INSERT INTO {name} SELECT n, md5(n::text) FROM generate_series(1, 300) n; \
         CLUSTER {name} USING {name}_pkey"
    );
    client.commit(making(create, name, true)).map(drop)
}

/// Makes two slots and drops the first, where the settings allow that many.
fn make_slots(client: &mut Client<'_>, serial: u64) -> Result<(), ConnectionLost> {
    let has_room = "SELECT WHERE current_setting('wal_level') <> 'minimal' AND \
        current_setting('max_replication_slots')::int - 2 >= (SELECT count(*) FROM pg_replication_slots)";
    if !client.has_rows(has_room)? {
        return Ok(());
    }
    let [dropped, kept] = ["dropped", "kept"].map(|fate| format!("ddl_slot_{serial}_{fate}"));
    let create = |name: &str| {
        making(format!("SELECT pg_create_physical_replication_slot('{name}')"), name, true)
    };
    if client.autocommit(create(&dropped))? && client.autocommit(create(&kept))? {
        let statement = format!("SELECT pg_drop_replication_slot('{dropped}')");
        client.autocommit(making(statement, &dropped, false))?;
    }
    Ok(())
}
