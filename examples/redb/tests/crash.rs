use redb::{Database, Durability, ReadableTable, TableDefinition};

const PAIRS: TableDefinition<String, String> = TableDefinition::new("pairs");

#[test]
fn commits_survive() {
    let is_off = std::env::var("SYNC").is_ok_and(|it| it == "0");
    let work = |folder: &std::path::Path, history: &crashfarm_test::History| {
        let db = Database::create(folder.join("db"))?;
        for (key, value) in (0..30).map(|n| (format!("k{}", n % 20), format!("v{n}"))) {
            let mut transaction = db.begin_write()?;
            let durability = if is_off { Durability::None } else { Durability::Immediate };
            transaction.set_durability(durability)?;
            transaction.open_table(PAIRS)?.insert(&key, &value)?;
            history.write(&key, &value, || transaction.commit())?;
        }
        Ok(())
    };
    crashfarm_test::test_with(&["crash.during_setup=false"], work, |folder| {
        let transaction = Database::create(folder.join("db"))?.begin_write()?;
        let table = transaction.open_table(PAIRS)?;
        let rows = table.iter()?.map(|row| row.map(|(key, value)| (key.value(), value.value())));
        Ok(rows.collect::<Result<Vec<_>, _>>()?)
    });
}
