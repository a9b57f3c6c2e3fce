use drivers::{Change, PATH, Result, Store, serve};

struct Sled(sled::Db);

impl Store for Sled {
    fn get(&mut self, key: &str) -> Result<Option<Vec<u8>>> {
        Ok(self.0.get(key)?.map(|value| value.to_vec()))
    }

    fn write(&mut self, changes: &[Change<'_>]) -> Result<()> {
        let mut batch = sled::Batch::default();
        for &(key, value) in changes {
            match value {
                Some(value) => batch.insert(key, value),
                None => batch.remove(key),
            }
        }
        self.0.apply_batch(batch)?;
        Ok(self.0.flush().map(drop)?)
    }
}

fn main() -> Result<()> {
    serve(Sled(sled::open(PATH)?))
}
