//! Values, columns, and the encoding of a row: a tag and a payload for each value in turn.

use std::borrow::Cow;
use std::fmt;

use bytes::Bytes;

use crate::error::{Error, Result};
use crate::storage::heap;

const NULL: u8 = 1;
const INT: u8 = 2;
const TEXT: u8 = 3;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Value<'a> {
    Null,
    Int(i64),
    Text(Cow<'a, str>),
}

impl fmt::Display for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Value::Null => f.write_str("NULL"),
            Value::Int(number) => number.fmt(f),
            Value::Text(text) => f.write_str(text),
        }
    }
}

/// The numbers are PostgreSQL's type OIDs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    Bigint = 20,
    Smallint = 21,
    Integer = 23,
    Text = 25,
}

impl Type {
    pub fn from_oid(oid: i64) -> Option<Type> {
        let all = [Type::Bigint, Type::Smallint, Type::Integer, Type::Text];
        all.into_iter().find(|kind| *kind as i64 == oid)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Column {
    pub name: String,
    pub kind: Type,
}

pub fn encode(values: &[Value]) -> Result<Bytes> {
    let mut row = Vec::new();
    for value in values {
        match value {
            Value::Null => row.push(NULL),
            Value::Int(number) => {
                row.push(INT);
                row.extend(number.to_le_bytes());
            }
            Value::Text(text) => {
                row.push(TEXT);
                // A length that overflows is refused below, with its row.
                row.extend((text.len() as u16).to_le_bytes());
                row.extend(text.as_bytes());
            }
        }
    }
    heap::check_size(row.len())?;
    Ok(row.into())
}

/// `None` means that the row is malformed.
pub fn decode(mut row: &[u8]) -> Option<Vec<Value<'_>>> {
    let mut values = Vec::new();
    while !row.is_empty() {
        values.push(take(&mut row)?);
    }
    Some(values)
}

/// The primary key: the first value.
pub fn key(mut row: &[u8]) -> Option<i64> {
    match take(&mut row)? {
        Value::Int(key) => Some(key),
        _ => None,
    }
}

pub fn malformed(owner: impl fmt::Display) -> Error {
    Error::corrupt(owner, "a row is malformed")
}

fn take<'a>(row: &mut &'a [u8]) -> Option<Value<'a>> {
    match *row.split_off_first()? {
        NULL => Some(Value::Null),
        INT => Some(Value::Int(i64::from_le_bytes(row.split_off(..8)?.try_into().ok()?))),
        TEXT => {
            let length = u16::from_le_bytes(row.split_off(..2)?.try_into().ok()?);
            Some(Value::Text(str::from_utf8(row.split_off(..length.into())?).ok()?.into()))
        }
        _ => None,
    }
}
