use drivers::{Change, PATH, Result, Store, serve};
use surrealkv::{Durability, Tree, TreeBuilder};
use tokio::runtime::{Handle, Runtime};

struct Surrealkv(Tree);

impl Store for Surrealkv {
    fn get(&mut self, key: &str) -> Result<Option<Vec<u8>>> {
        Ok(self.0.begin()?.get(key.as_bytes())?.map(|value| value.to_vec()))
    }

    fn write(&mut self, changes: &[Change<'_>]) -> Result<()> {
        let mut transaction = self.0.begin()?;
        transaction.set_durability(Durability::Immediate);
        for &(key, value) in changes {
            match value {
                Some(value) => transaction.set(key.as_bytes(), value.as_bytes())?,
                None => transaction.delete(key.as_bytes())?,
            }
        }
        Ok(Handle::current().block_on(transaction.commit())?)
    }

    fn compact(&mut self) -> Result<()> {
        Ok(self.0.compact_range(None, None, &Default::default())?)
    }
}

fn main() -> Result<()> {
    let runtime = Runtime::new()?;
    let _context = runtime.enter();
    serve(Surrealkv(TreeBuilder::new().with_path(PATH.into()).build()?))
}
