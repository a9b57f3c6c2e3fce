use drivers::{Change, PATH, Result, Store, serve};
use persy::{ByteVec, Config, ValueMode};

struct Persy(persy::Persy);

impl Store for Persy {
    fn get(&mut self, key: &str) -> Result<Option<Vec<u8>>> {
        if !self.0.exists_index("pairs")? {
            return Ok(None);
        }
        Ok(self.0.one::<String, ByteVec>("pairs", &key.into())?.map(Vec::from))
    }

    fn write(&mut self, changes: &[Change<'_>]) -> Result<()> {
        let mut transaction = self.0.begin()?;
        if !transaction.exists_index("pairs")? {
            transaction.create_index::<String, ByteVec>("pairs", ValueMode::Replace)?;
        }
        for &(key, value) in changes {
            match value.map(|value| ByteVec::from(value.as_bytes())) {
                Some(value) => transaction.put("pairs", key.to_owned(), value)?,
                None => transaction.remove::<String, ByteVec>("pairs", key.into(), None)?,
            }
        }
        Ok(transaction.prepare()?.commit()?)
    }
}

fn main() -> Result<()> {
    serve(Persy(persy::Persy::open_or_create_with(PATH, Config::new(), |_| Ok(()))?))
}
