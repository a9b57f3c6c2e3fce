use drivers::{Change, PATH, Result, Store, serve};

struct Jammdb(jammdb::DB);

impl Store for Jammdb {
    fn get(&mut self, key: &str) -> Result<Option<Vec<u8>>> {
        match self.0.tx(false)?.get_bucket("pairs") {
            Err(jammdb::Error::BucketMissing) => Ok(None),
            pairs => Ok(pairs?.get_kv(key).map(|pair| pair.value().to_vec())),
        }
    }

    fn write(&mut self, changes: &[Change<'_>]) -> Result<()> {
        let transaction = self.0.tx(true)?;
        let pairs = transaction.get_or_create_bucket("pairs")?;
        for &(key, value) in changes {
            match value {
                Some(value) => drop(pairs.put(key.to_owned(), value.to_owned())?),
                None if pairs.get(key).is_some() => drop(pairs.delete(key)?),
                None => {}
            }
        }
        Ok(transaction.commit()?)
    }
}

fn main() -> Result<()> {
    serve(Jammdb(jammdb::DB::open(PATH)?))
}
