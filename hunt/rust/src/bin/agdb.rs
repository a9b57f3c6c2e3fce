use agdb::{Db, QueryBuilder, SyncMode};
use drivers::{Change, PATH, Result, Store, serve};

/// Each key is the alias of a node.
struct Agdb(Db);

impl Store for Agdb {
    fn get(&mut self, key: &str) -> Result<Option<Vec<u8>>> {
        match self.0.exec(QueryBuilder::select().ids(key).query()) {
            Ok(found) => Ok(Some(found.elements[0].values[0].value.to_string().into())),
            Err(error) if error.description == format!("Alias '{key}' not found") => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    fn write(&mut self, changes: &[Change<'_>]) -> Result<()> {
        Ok(self.0.transaction_mut(|transaction| {
            for &(key, value) in changes {
                transaction.exec_mut(QueryBuilder::remove().ids(key).query())?;
                if let Some(value) = value {
                    let node = QueryBuilder::insert().nodes().aliases(key);
                    transaction.exec_mut(node.values([[("value", value).into()]]).query())?;
                }
            }
            Ok::<_, agdb::DbError>(())
        })?)
    }
}

fn main() -> Result<()> {
    let mut db = Db::new(PATH)?;
    db.set_sync_mode(SyncMode::Commit);
    serve(Agdb(db))
}
