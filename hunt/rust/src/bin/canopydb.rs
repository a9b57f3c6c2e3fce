use drivers::{Change, Result, Store, serve};

struct Canopydb(canopydb::Database);

impl Store for Canopydb {
    fn get(&mut self, key: &str) -> Result<Option<Vec<u8>>> {
        let transaction = self.0.begin_read()?;
        let Some(pairs) = transaction.get_tree(b"pairs")? else { return Ok(None) };
        Ok(pairs.get(key.as_bytes())?.map(|value| value.to_vec()))
    }

    fn write(&mut self, changes: &[Change<'_>]) -> Result<()> {
        let transaction = self.0.begin_write()?;
        for &(key, value) in changes {
            let mut pairs = transaction.get_or_create_tree(b"pairs")?;
            match value {
                Some(value) => pairs.insert(key.as_bytes(), value.as_bytes())?,
                None => drop(pairs.delete(key.as_bytes())?),
            }
        }
        Ok(transaction.commit_with(true).map(drop)?)
    }

    fn compact(&mut self) -> Result<()> {
        Ok(self.0.checkpoint()?)
    }
}

fn main() -> Result<()> {
    serve(Canopydb(canopydb::Database::new("/data")?))
}
