//! The requests of store.yaml, for a store in Rust.

pub use anyhow::Result;

pub const PATH: &str = "/data/db";

/// A key and its new value. `None` deletes it.
pub type Change<'a> = (&'a str, Option<&'a str>);

pub trait Store {
    fn get(&mut self, key: &str) -> Result<Option<Vec<u8>>>;

    /// Makes the changes in one transaction, with all the durability that the store offers.
    fn write(&mut self, changes: &[Change<'_>]) -> Result<()>;

    fn compact(&mut self) -> Result<()> {
        Ok(())
    }
}

pub fn serve(mut store: impl Store) -> Result<()> {
    for line in std::io::stdin().lines() {
        let outcome = match line?.split(' ').collect::<Vec<_>>()[..] {
            ["get", key] => {
                println!("{}", store.get(key)?.unwrap_or("nil".into()).escape_ascii());
                continue;
            }
            ["put", ref words @ ..] => {
                store.write(&words.chunks(2).map(|it| (it[0], Some(it[1]))).collect::<Vec<_>>())
            }
            ["delete", key] => store.write(&[(key, None)]),
            _ => store.compact(),
        };
        println!("{}", outcome.map_or_else(|error| format!("error {error}"), |()| "ok".into()));
    }
    Ok(())
}
