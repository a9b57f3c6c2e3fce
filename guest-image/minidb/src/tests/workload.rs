//! Random queries, each of them one transaction, with the contents that it should leave.

use std::collections::BTreeMap;

use rand::RngExt;
use rand_chacha::ChaCha8Rng;

use super::Contents;

pub struct Step {
    pub database: String,
    pub sql: String,
    pub after: Contents,
}

pub fn next(before: &Contents, rng: &mut ChaCha8Rng) -> Step {
    let mut after = before.clone();
    // Mostly the template, so that copies have something in them.
    let pick = if rng.random_bool(0.7) { 0 } else { rng.random_range(0..before.len()) };
    let database = before.keys().nth_back(pick).unwrap().clone();
    let sql = match rng.random_range(0..100) {
        0..10 => "CHECKPOINT".to_owned(),
        10..14 if before.len() < 4 => {
            let name = format!("copy{}", before.len());
            after.insert(name.clone(), before["template1"].clone());
            format!("CREATE DATABASE {name} TEMPLATE template1")
        }
        roll => {
            let tables = after.get_mut(&database).unwrap();
            let statements: Vec<_> =
                (0..rng.random_range(1..4)).map(|_| statement(tables, rng)).collect();
            let rolled_back = roll >= 95;
            if rolled_back {
                after = before.clone();
            }
            format!(
                "BEGIN; {}; {}",
                statements.join("; "),
                if rolled_back { "ROLLBACK" } else { "COMMIT" }
            )
        }
    };
    Step { database, sql, after }
}

fn statement(tables: &mut BTreeMap<String, BTreeMap<i64, String>>, rng: &mut ChaCha8Rng) -> String {
    let table = format!("t{}", rng.random_range(0..3));
    let Some(rows) = tables.get_mut(&table) else {
        tables.insert(table.clone(), BTreeMap::new());
        return format!("CREATE TABLE {table} (id bigint PRIMARY KEY, v text)");
    };
    let key = rows.keys().nth(rng.random_range(0..=rows.len())).copied();
    match (rng.random_range(0..100), key) {
        (0..4, _) => {
            tables.remove(&table);
            format!("DROP TABLE {table}")
        }
        (4..10, _) => {
            rows.clear();
            format!("TRUNCATE {table}")
        }
        (10..12, _) => {
            rows.clear();
            format!("DELETE FROM {table}")
        }
        (12..22, Some(key)) => {
            rows.remove(&key);
            format!("DELETE FROM {table} WHERE id = {key}")
        }
        (22..55, Some(key)) => {
            rows.insert(key, text(rng));
            format!("UPDATE {table} SET v = '{}' WHERE id = {key}", rows[&key])
        }
        _ => {
            let values: Vec<_> = (0..rng.random_range(1..4))
                .map(|_| {
                    let key = rng.random();
                    rows.insert(key, text(rng));
                    format!("({key}, '{}')", rows[&key])
                })
                .collect();
            format!("INSERT INTO {table} VALUES {}", values.join(", "))
        }
    }
}

fn text(rng: &mut ChaCha8Rng) -> String {
    format!("{:08x}", rng.random::<u32>()).repeat(rng.random_range(0..400))
}
