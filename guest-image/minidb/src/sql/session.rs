//! One client's queries, with PostgreSQL's rules for transactions.
//!
//! Outside BEGIN, the statements of one query form a transaction. An error skips the rest of the
//! query, and inside BEGIN it also refuses every statement until the block ends. No answer is sent
//! before the commits that it reports are durable.

use super::{Output, Statement, execute, parse};
use crate::Bug;
use crate::engine::{Engine, Transaction, checkpoint, database};
use crate::error::{Code, Error, Result};
use crate::wal::Lsn;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Status {
    Idle,
    InBlock,
    Failed,
}

pub struct Session<'a> {
    engine: &'a Engine,
    transaction: Transaction<'a>,
    status: Status,
    committed: Lsn,
}

impl<'a> Session<'a> {
    pub fn new(engine: &'a Engine, database: &str) -> Result<Session<'a>> {
        let transaction = Transaction::new(engine, engine.database(database)?);
        Ok(Session { engine, transaction, status: Status::Idle, committed: Lsn(0) })
    }

    /// Answers a query. It fails only if the engine has stopped or the client is gone.
    pub fn query(&mut self, sql: &str, out: &mut impl Output) -> Result<()> {
        if let Err(error) = self.run(sql, out) {
            self.fail(error, out)?;
        }
        self.finish(out)
    }

    pub fn fail(&mut self, error: Error, out: &mut impl Output) -> Result<()> {
        if matches!(error.code, Code::Stopped | Code::Disconnected) {
            return Err(error);
        }
        self.transaction.rollback();
        if self.status == Status::InBlock {
            self.status = Status::Failed;
        }
        out.error(&error)
    }

    /// Sends the answer so far, and invites the next query.
    pub fn finish(&mut self, out: &mut impl Output) -> Result<()> {
        out.ready(self.status)?;
        if self.engine.disk.bug == Bug::AckBeforeFsync {
            out.send()?;
        }
        self.engine.await_durable(self.committed)?;
        out.send()
    }

    fn run(&mut self, sql: &str, out: &mut impl Output) -> Result<()> {
        let mut statements = parse::parse(sql)?.into_iter();
        if statements.len() == 0 {
            return out.complete("");
        }
        while let Some(statement) = statements.next() {
            let tag = self.execute(statement, out)?;
            if statements.len() == 0
                && self.status == Status::Idle
                && self.transaction.has_changes()
            {
                self.committed = self.transaction.commit()?;
            }
            out.complete(&tag)?;
        }
        Ok(())
    }

    fn execute(&mut self, statement: Statement, out: &mut impl Output) -> Result<String> {
        let tag = match statement {
            Statement::Commit if self.status != Status::Failed => {
                self.status = Status::Idle;
                self.committed = self.transaction.commit()?;
                "COMMIT"
            }
            Statement::Commit | Statement::Rollback => {
                self.status = Status::Idle;
                self.transaction.rollback();
                "ROLLBACK"
            }
            _ if self.status == Status::Failed => {
                let message = "current transaction is aborted, commands ignored until end of transaction block";
                return Err(Code::Aborted.because(message));
            }
            Statement::Begin => {
                self.status = Status::InBlock;
                "BEGIN"
            }
            Statement::Checkpoint => {
                checkpoint::make(self.engine)?;
                "CHECKPOINT"
            }
            Statement::SetFsync(on) => {
                self.check_no_transaction("ALTER SYSTEM")?;
                self.engine.disk.set_fsync(on)?;
                "ALTER SYSTEM"
            }
            Statement::CreateDatabase { name, template } => {
                self.check_no_transaction("CREATE DATABASE")?;
                self.committed = database::create(self.engine, &name, &template)?;
                "CREATE DATABASE"
            }
            Statement::Constant(column, value) => {
                // A row may push out the tag of a COMMIT earlier in the query.
                self.engine.await_durable(self.committed)?;
                out.columns(&[&column])?;
                out.row(&[&value])?;
                "SELECT 1"
            }
            Statement::Select(select) => {
                return execute::select(self.engine, &self.transaction, select, out);
            }
            Statement::Write(write) => {
                let tag = execute::write(&mut self.transaction, write)?;
                if self.status == Status::Idle && !self.transaction.has_changes() {
                    // Finding nothing to change is an answer too, and rests on others' commits.
                    self.committed = self.engine.latest_commit();
                }
                return Ok(tag);
            }
        };
        Ok(tag.to_owned())
    }

    fn check_no_transaction(&self, what: &str) -> Result<()> {
        if self.status == Status::InBlock || self.transaction.has_changes() {
            return Err(Code::InTransaction
                .because(format!("{what} cannot run inside a transaction block")));
        }
        Ok(())
    }
}
