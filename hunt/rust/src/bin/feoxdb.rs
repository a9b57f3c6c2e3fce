use drivers::{Change, PATH, Result, Store, serve};
use feoxdb::{FeoxError, FeoxStore};

struct Feox(FeoxStore);

impl Store for Feox {
    fn get(&mut self, key: &str) -> Result<Option<Vec<u8>>> {
        match self.0.get(key.as_bytes()) {
            Err(FeoxError::KeyNotFound) => Ok(None),
            value => Ok(Some(value?)),
        }
    }

    fn write(&mut self, changes: &[Change<'_>]) -> Result<()> {
        match changes[0] {
            (key, Some(value)) => drop(self.0.insert(key.as_bytes(), value.as_bytes())?),
            (key, None) if self.0.contains_key(key.as_bytes()) => self.0.delete(key.as_bytes())?,
            _ => {}
        }
        Ok(self.0.flush()?)
    }
}

fn main() -> Result<()> {
    serve(Feox(FeoxStore::builder().device_path(PATH).file_size(16 << 20).hash_bits(10).build()?))
}
