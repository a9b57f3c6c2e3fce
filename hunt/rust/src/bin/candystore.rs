use candystore::{CandyStore, Config};
use drivers::{Change, PATH, Result, Store, serve};

struct Candy(CandyStore);

impl Store for Candy {
    fn get(&mut self, key: &str) -> Result<Option<Vec<u8>>> {
        Ok(self.0.get(key)?)
    }

    fn write(&mut self, changes: &[Change<'_>]) -> Result<()> {
        match changes[0] {
            (key, Some(value)) => drop(self.0.set(key, value)?),
            (key, None) => drop(self.0.remove(key)?),
        }
        Ok(self.0.flush()?)
    }

    fn compact(&mut self) -> Result<()> {
        Ok(self.0.checkpoint()?)
    }
}

fn main() -> Result<()> {
    serve(Candy(CandyStore::open(PATH, Config::default())?))
}
