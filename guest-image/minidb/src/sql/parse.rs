//! From tokens to statements.
//!
//! The grammar is minidb's own and no larger. So a clause that minidb lacks is an error by
//! construction, where a general syntax tree would let it be overlooked.

use std::iter::Peekable;
use std::vec::IntoIter;

use super::token::{Token, tokenize};
use super::{Equals, Literal, Select, Statement, Write};
use crate::engine::row::{Column, Type, Value};
use crate::error::{Code, Error, Result};

pub fn parse(sql: &str) -> Result<Vec<Statement>> {
    let mut parser = Parser(tokenize(sql)?.into_iter().peekable());
    let mut statements = Vec::new();
    while parser.0.peek().is_some() {
        if !parser.eat(";") {
            statements.push(parser.statement()?);
            if parser.0.peek().is_some() {
                parser.expect(";")?;
            }
        }
    }
    Ok(statements)
}

struct Parser(Peekable<IntoIter<Token>>);

impl Parser {
    fn statement(&mut self) -> Result<Statement> {
        let verb = self.name()?;
        Ok(match verb.as_str() {
            "begin" => self.boundary(Statement::Begin),
            "start" => self.expect("transaction").map(|()| Statement::Begin)?,
            "commit" | "end" => self.boundary(Statement::Commit),
            "rollback" | "abort" => self.boundary(Statement::Rollback),
            "checkpoint" => Statement::Checkpoint,
            "alter" if self.eat("system") => self.alter_system()?,
            "create" if self.eat("database") => self.create_database()?,
            "select" => self.select()?,
            "create" if self.eat("table") => Statement::Write(self.create_table()?),
            "drop" if self.eat("table") => {
                let if_exists = self.clause("if exists")?;
                Statement::Write(Write::DropTable { tables: self.list(Self::name)?, if_exists })
            }
            "truncate" => {
                self.eat("table");
                Statement::Write(Write::Truncate { tables: self.list(Self::name)? })
            }
            "insert" => Statement::Write(self.insert()?),
            "update" => {
                let table = self.name()?;
                self.expect("set")?;
                let assignments = self.list(Self::equals)?;
                Statement::Write(Write::Update { table, assignments, filter: self.filter()? })
            }
            "delete" => {
                self.expect("from")?;
                Statement::Write(Write::Delete { table: self.name()?, filter: self.filter()? })
            }
            _ => {
                return Err(unsupported(&format!("this {} statement", verb.to_uppercase())));
            }
        })
    }

    fn boundary(&mut self, statement: Statement) -> Statement {
        let _optional = self.eat("transaction") || self.eat("work");
        statement
    }

    fn alter_system(&mut self) -> Result<Statement> {
        self.expect("set")?;
        if !self.eat("fsync") {
            return Err(unsupported("changing any setting but fsync"));
        }
        if !self.eat("to") {
            self.expect("=")?;
        }
        let word = self.name().or_else(|_| self.literal().map(|value| value.to_string()))?;
        match word.to_ascii_lowercase().as_str() {
            "on" | "true" => Ok(Statement::SetFsync(true)),
            "off" | "false" => Ok(Statement::SetFsync(false)),
            _ => Err(Code::BadValue.because(format!("fsync takes on or off, not \"{word}\""))),
        }
    }

    fn create_database(&mut self) -> Result<Statement> {
        let name = self.name()?;
        self.eat("with");
        let mut template = "template1".to_owned();
        if self.eat("template") {
            self.eat("=");
            template = self.name()?;
        }
        Ok(Statement::CreateDatabase { name, template })
    }

    fn create_table(&mut self) -> Result<Write> {
        let if_not_exists = self.clause("if not exists")?;
        let table = self.name()?;
        let definitions =
            self.parenthesized(|parser| Ok((parser.column()?, parser.clause("primary key")?)))?;
        let (columns, keys): (Vec<Column>, Vec<bool>) = definitions.into_iter().unzip();
        if !keys[0] || keys[1..].contains(&true) || columns[0].kind == Type::Text {
            return Err(unsupported(
                "a table whose primary key is not its first column, an integer",
            ));
        }
        Ok(Write::CreateTable { table, columns, if_not_exists })
    }

    fn column(&mut self) -> Result<Column> {
        let name = self.name()?;
        let kind = match self.name()?.as_str() {
            "bigint" | "int8" => Type::Bigint,
            "integer" | "int" | "int4" => Type::Integer,
            "smallint" | "int2" => Type::Smallint,
            "text" => Type::Text,
            other => return Err(unsupported(&format!("the type {other}"))),
        };
        Ok(Column { name, kind })
    }

    fn insert(&mut self) -> Result<Write> {
        self.expect("into")?;
        let table = self.name()?;
        let named = self.0.peek() == Some(&Token::Mark('('));
        let columns = named.then(|| self.parenthesized(Self::name)).transpose()?;
        self.expect("values")?;
        let rows = self.list(|parser| parser.parenthesized(Self::literal))?;
        Ok(Write::Insert { table, columns, rows })
    }

    fn select(&mut self) -> Result<Statement> {
        let constant = |name: &str, kind, value| {
            Statement::Constant(Column { name: name.to_owned(), kind }, value)
        };
        if self.clause("pg_reload_conf ( )")? {
            return Ok(constant("pg_reload_conf", Type::Text, Value::Text("t".into())));
        }
        let columns = match self.0.peek() {
            Some(name @ (Token::Word(_) | Token::QuotedName(_))) if !name.is("null") => {
                Some(self.list(Self::name)?)
            }
            Some(Token::Mark('*')) => self.expect("*").map(|()| None)?,
            _ => {
                let value = self.literal()?;
                let kind = if matches!(value, Value::Int(_)) { Type::Bigint } else { Type::Text };
                return Ok(constant("?column?", kind, value));
            }
        };
        self.expect("from")?;
        let (table, filter) = (self.name()?, self.filter()?);
        let order_by = self.clause("order by")?.then(|| self.name()).transpose()?;
        Ok(Statement::Select(Select { table, columns, filter, order_by }))
    }

    fn filter(&mut self) -> Result<Option<Equals>> {
        self.eat("where").then(|| self.equals()).transpose()
    }

    fn equals(&mut self) -> Result<Equals> {
        let column = self.name()?;
        self.expect("=")?;
        Ok((column, self.literal()?))
    }

    fn literal(&mut self) -> Result<Literal> {
        if self.eat("null") {
            return Ok(Value::Null);
        }
        let sign = if self.eat("-") { "-" } else { "" };
        match self.0.next_if(|token| matches!(token, Token::Number(_) | Token::Text(_))) {
            Some(Token::Text(text)) if sign.is_empty() => Ok(Value::Text(text.into())),
            Some(Token::Number(digits)) => {
                let number = format!("{sign}{digits}");
                let refuse =
                    |_| Code::OutOfRange.because(format!("{number} is not a 64-bit integer"));
                number.parse().map(Value::Int).map_err(refuse)
            }
            _ => Err(self.unexpected("an integer, a string or NULL")),
        }
    }

    fn name(&mut self) -> Result<String> {
        match self.0.next_if(|token| matches!(token, Token::Word(_) | Token::QuotedName(_))) {
            Some(Token::Word(name) | Token::QuotedName(name)) => Ok(name),
            _ => Err(self.unexpected("a name")),
        }
    }

    fn list<T>(&mut self, item: impl Fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat(",") {
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn parenthesized<T>(&mut self, item: impl Fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.expect("(")?;
        let items = self.list(item)?;
        self.expect(")").map(|()| items)
    }

    /// Takes a phrase that may be absent, but must be whole once its first word is there.
    fn clause(&mut self, phrase: &str) -> Result<bool> {
        let mut words = phrase.split(' ');
        if !words.next().is_some_and(|first| self.eat(first)) {
            return Ok(false);
        }
        words.try_for_each(|word| self.expect(word)).map(|()| true)
    }

    /// Takes a keyword or a punctuation mark, if it comes next.
    fn eat(&mut self, text: &str) -> bool {
        self.0.next_if(|token| token.is(text)).is_some()
    }

    fn expect(&mut self, text: &str) -> Result<()> {
        if self.eat(text) {
            Ok(())
        } else {
            Err(self.unexpected(&format!("\"{}\"", text.to_uppercase())))
        }
    }

    fn unexpected(&mut self, wanted: &str) -> Error {
        let found = self
            .0
            .peek()
            .map_or("the end".to_owned(), |token| format!("\"{:.40}\"", token.to_string()));
        Code::Syntax.because(format!("syntax error at {found}: minidb expects {wanted} here"))
    }
}

fn unsupported(what: &str) -> Error {
    Code::Unsupported.because(format!("minidb does not support {what}"))
}
