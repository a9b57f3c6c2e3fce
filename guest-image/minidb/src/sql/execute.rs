//! Runs the statements that read and write tables, inside a transaction.
//!
//! A read goes through the index if it filters or orders by the key, and through the heap alone
//! otherwise. A statement that fails may leave changes behind: the session rolls them back.

use std::sync::Arc;

use bytes::Bytes;

use super::{Equals, Literal, Output, Select, Write};
use crate::engine::row::{self, Column, Type, Value};
use crate::engine::{Access, Engine, Transaction};
use crate::error::{Code, Error, Result};

/// A table's name and columns, as one statement sees them.
struct Shape<'a> {
    name: &'a str,
    columns: Arc<[Column]>,
}

/// Returns the command tag.
pub fn write(transaction: &mut Transaction, statement: Write) -> Result<String> {
    match statement {
        Write::CreateTable { table, columns, if_not_exists } => {
            check_distinct(columns.iter().map(|column| &column.name))?;
            if transaction.columns(&table).is_none() {
                transaction.reset(&table, None, Some(columns.into()));
            } else if !if_not_exists {
                return Err(
                    Code::DuplicateTable.because(format!("relation \"{table}\" already exists"))
                );
            }
            Ok("CREATE TABLE".to_owned())
        }
        Write::DropTable { tables, if_exists } => {
            for table in tables {
                match Shape::of(transaction, &table) {
                    Err(_) if if_exists => {}
                    shape => transaction.reset(&table, Some(shape?.columns), None),
                }
            }
            Ok("DROP TABLE".to_owned())
        }
        Write::Truncate { tables } => {
            for table in tables {
                let columns = Some(Shape::of(transaction, &table)?.columns);
                transaction.reset(&table, columns.clone(), columns);
            }
            Ok("TRUNCATE TABLE".to_owned())
        }
        Write::Insert { table, columns, rows } => {
            let count = insert(transaction, &table, columns, rows)?;
            Ok(format!("INSERT 0 {count}"))
        }
        Write::Update { table, assignments, filter } => {
            let count = update(transaction, &table, assignments, filter)?;
            Ok(format!("UPDATE {count}"))
        }
        Write::Delete { table, filter } => {
            let shape = Shape::of(transaction, &table)?;
            let rows = shape.read(transaction, filter, Access::Heap)?;
            for (key, seen) in &rows {
                transaction.put(&table, &shape.columns, *key, Some(seen.clone()), None);
            }
            Ok(format!("DELETE {}", rows.len()))
        }
    }
}

/// Returns the command tag.
pub fn select(
    engine: &Engine,
    transaction: &Transaction,
    select: Select,
    out: &mut impl Output,
) -> Result<String> {
    let (shape, listed) = match view(engine, transaction, &select.table)? {
        Some((shape, rows)) => (shape, Some(rows)),
        None => (Shape::of(transaction, &select.table)?, None),
    };
    let picked = shape.positions(select.columns)?;
    let access = match select.order_by.map(|name| shape.position(&name)).transpose()? {
        None => Access::Heap,
        Some(0) => Access::Index,
        Some(_) => return Err(Code::Unsupported.because("minidb orders by the first column only")),
    };
    let rows = match listed {
        Some(rows) => shape.keep(rows, shape.condition(select.filter)?)?,
        None => shape.read(transaction, select.filter, access)?,
    };
    // Nobody may see a commit that a crash could still take back.
    engine.await_durable(engine.latest_commit())?;

    out.columns(&picked.iter().map(|&at| &shape.columns[at]).collect::<Vec<_>>())?;
    for (_, row) in &rows {
        let values = shape.decode(row)?;
        out.row(&picked.iter().map(|&at| &values[at]).collect::<Vec<_>>())?;
    }
    Ok(format!("SELECT {}", rows.len()))
}

type Rows = Vec<(i64, Bytes)>;

/// A system view, sorted by its first column.
fn view<'a>(
    engine: &Engine,
    transaction: &Transaction,
    name: &'a str,
) -> Result<Option<(Shape<'a>, Rows)>> {
    let (columns, names): (&[&str], _) = match name {
        "pg_tables" => (&["tablename", "schemaname"], transaction.table_names()),
        "pg_database" => (&["datname"], engine.database_names()),
        _ => return Ok(None),
    };
    let rows = names.into_iter().map(|name| {
        let values = [Value::Text(name.into()), Value::Text("public".into())];
        Ok((0, row::encode(&values[..columns.len()])?))
    });
    let rows = rows.collect::<Result<_>>()?;
    let columns = columns.iter().map(|&name| Column { name: name.to_owned(), kind: Type::Text });
    Ok(Some((Shape { name, columns: columns.collect() }, rows)))
}

fn insert(
    transaction: &mut Transaction,
    table: &str,
    names: Option<Vec<String>>,
    rows: Vec<Vec<Literal>>,
) -> Result<usize> {
    let shape = Shape::of(transaction, table)?;
    check_distinct(names.iter().flatten())?;
    let (least, count) = (names.as_ref().map_or(0, Vec::len), rows.len());
    let targets = shape.positions(names)?;
    for literals in rows {
        if !(least..=targets.len()).contains(&literals.len()) {
            return Err(
                Code::Syntax.because("INSERT has a different number of values than columns")
            );
        }
        let mut values = vec![Value::Null; shape.columns.len()];
        for (&at, literal) in targets.iter().zip(literals) {
            values[at] = convert(literal, &shape.columns[at])?;
        }
        shape.add(transaction, &values)?;
    }
    Ok(count)
}

fn update(
    transaction: &mut Transaction,
    table: &str,
    assignments: Vec<Equals>,
    filter: Option<Equals>,
) -> Result<usize> {
    let shape = Shape::of(transaction, table)?;
    check_distinct(assignments.iter().map(|(name, _)| name))?;
    let assignments = assignments.into_iter().map(|equals| shape.bind(equals));
    let assignments: Vec<_> = assignments.collect::<Result<_>>()?;
    let rows = shape.read(transaction, filter, Access::Heap)?;
    for (key, seen) in &rows {
        let mut values = shape.decode(seen)?;
        for (at, value) in &assignments {
            values[*at] = value.clone();
        }
        let stays = values[0] == Value::Int(*key);
        let row = stays.then(|| row::encode(&values)).transpose()?;
        transaction.put(table, &shape.columns, *key, Some(seen.clone()), row);
        if !stays {
            shape.add(transaction, &values)?;
        }
    }
    Ok(rows.len())
}

impl<'a> Shape<'a> {
    fn of(transaction: &Transaction, name: &'a str) -> Result<Shape<'a>> {
        let unknown = || Code::UnknownTable.because(format!("relation \"{name}\" does not exist"));
        Ok(Shape { name, columns: transaction.columns(name).ok_or_else(unknown)? })
    }

    fn position(&self, name: &str) -> Result<usize> {
        let unknown = || Code::UnknownColumn.because(format!("column \"{name}\" does not exist"));
        self.columns.iter().position(|column| column.name == name).ok_or_else(unknown)
    }

    fn positions(&self, names: Option<Vec<String>>) -> Result<Vec<usize>> {
        match names {
            Some(names) => names.iter().map(|name| self.position(name)).collect(),
            None => Ok((0..self.columns.len()).collect()),
        }
    }

    fn bind(&self, (name, literal): Equals) -> Result<(usize, Literal)> {
        let at = self.position(&name)?;
        Ok((at, convert(literal, &self.columns[at])?))
    }

    fn condition(&self, filter: Option<Equals>) -> Result<Option<(usize, Literal)>> {
        filter.map(|equals| self.bind(equals)).transpose()
    }

    fn decode<'r>(&self, row: &'r [u8]) -> Result<Vec<Value<'r>>> {
        let values = row::decode(row).filter(|values| values.len() == self.columns.len());
        values.ok_or_else(|| row::malformed(format_args!("table \"{}\"", self.name)))
    }

    fn read(
        &self,
        transaction: &Transaction,
        filter: Option<Equals>,
        access: Access,
    ) -> Result<Rows> {
        match self.condition(filter)? {
            Some((0, Value::Int(key))) => {
                transaction.read(self.name, &self.columns, Access::Key(key))
            }
            condition => self.keep(transaction.read(self.name, &self.columns, access)?, condition),
        }
    }

    fn keep(&self, rows: Rows, condition: Option<(usize, Literal)>) -> Result<Rows> {
        let Some((at, wanted)) = condition else {
            return Ok(rows);
        };
        let mut kept = Vec::new();
        for (key, row) in rows {
            if wanted != Value::Null && self.decode(&row)?[at] == wanted {
                kept.push((key, row));
            }
        }
        Ok(kept)
    }

    fn add(&self, transaction: &mut Transaction, values: &[Value]) -> Result<()> {
        let Shape { name, columns } = self;
        let Value::Int(key) = values[0] else {
            return Err(
                Code::NullKey.because(format!("the primary key of \"{name}\" cannot be NULL"))
            );
        };
        if !transaction.read(name, columns, Access::Key(key))?.is_empty() {
            return Err(Code::DuplicateKey.because(format!("duplicate key {key} in \"{name}\"")));
        }
        transaction.put(name, columns, key, None, Some(row::encode(values)?));
        Ok(())
    }
}

fn convert(literal: Literal, column: &Column) -> Result<Literal> {
    let refuse = |code: Code, value: &dyn std::fmt::Display| -> Error {
        code.because(format!("column \"{}\" cannot hold \"{value}\"", column.name))
    };
    let number = match (literal, column.kind) {
        (Value::Int(number), Type::Text) => return Ok(Value::Text(number.to_string().into())),
        (value @ Value::Null, _) | (value, Type::Text) => return Ok(value),
        (Value::Text(text), _) => text.trim().parse().map_err(|_| refuse(Code::BadValue, &text))?,
        (Value::Int(number), _) => number,
    };
    let fits = match column.kind {
        Type::Smallint => i16::try_from(number).is_ok(),
        Type::Integer => i32::try_from(number).is_ok(),
        Type::Bigint | Type::Text => true,
    };
    if fits { Ok(Value::Int(number)) } else { Err(refuse(Code::OutOfRange, &number)) }
}

fn check_distinct<'a>(mut names: impl Iterator<Item = &'a String>) -> Result<()> {
    let mut seen = std::collections::BTreeSet::new();
    match names.find(|name| !seen.insert(*name)) {
        Some(name) => {
            Err(Code::DuplicateColumn.because(format!("column \"{name}\" is given more than once")))
        }
        None => Ok(()),
    }
}
