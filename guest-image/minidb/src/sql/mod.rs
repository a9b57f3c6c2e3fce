//! SQL: the statements that minidb knows, and where their answers go.

mod execute;
mod parse;
mod session;
mod token;

pub use session::{Session, Status};

use crate::engine::row::{Column, Value};
use crate::error::{Error, Result};

/// Collects the answer to a query. Only `row` and `send` may let the client see any of it.
pub trait Output {
    fn columns(&mut self, columns: &[&Column]) -> Result<()>;
    fn row(&mut self, values: &[&Value]) -> Result<()>;
    /// Ends one statement. The tag is empty for a query without any.
    fn complete(&mut self, tag: &str) -> Result<()>;
    fn error(&mut self, error: &Error) -> Result<()>;
    fn ready(&mut self, status: Status) -> Result<()>;
    fn send(&mut self) -> Result<()>;
}

type Literal = Value<'static>;

/// `column = literal`, after SET or WHERE.
type Equals = (String, Literal);

enum Statement {
    Begin,
    Commit,
    Rollback,
    Checkpoint,
    SetFsync(bool),
    CreateDatabase {
        name: String,
        template: String,
    },
    /// A SELECT without FROM.
    Constant(Column, Literal),
    Select(Select),
    Write(Write),
}

struct Select {
    table: String,
    /// `None` stands for `*`.
    columns: Option<Vec<String>>,
    filter: Option<Equals>,
    order_by: Option<String>,
}

enum Write {
    CreateTable { table: String, columns: Vec<Column>, if_not_exists: bool },
    DropTable { tables: Vec<String>, if_exists: bool },
    Truncate { tables: Vec<String> },
    Insert { table: String, columns: Option<Vec<String>>, rows: Vec<Vec<Literal>> },
    Update { table: String, assignments: Vec<Equals>, filter: Option<Equals> },
    Delete { table: String, filter: Option<Equals> },
}
