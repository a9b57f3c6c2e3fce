use drivers::{Change, PATH, Result, Store, serve};
use nebari::io::fs::StdFile;
use nebari::tree::{Root, Unversioned};

struct Nebari(nebari::Roots<StdFile>);

impl Store for Nebari {
    fn get(&mut self, key: &str) -> Result<Option<Vec<u8>>> {
        let pairs = self.0.tree(Unversioned::tree("pairs"))?;
        Ok(pairs.get(key.as_bytes())?.map(|value| value.to_vec()))
    }

    fn write(&mut self, changes: &[Change<'_>]) -> Result<()> {
        let transaction = self.0.transaction(&[Unversioned::tree("pairs")])?;
        for &(key, value) in changes {
            let mut pairs = transaction.tree::<Unversioned>(0).expect("the tree was named");
            match value {
                Some(value) => drop(pairs.set(Vec::from(key), Vec::from(value))?),
                None => drop(pairs.remove(key.as_bytes())?),
            }
        }
        Ok(transaction.commit()?)
    }

    fn compact(&mut self) -> Result<()> {
        Ok(self.0.tree(Unversioned::tree("pairs"))?.compact()?)
    }
}

fn main() -> Result<()> {
    serve(Nebari(nebari::Config::default_for(PATH).open()?))
}
