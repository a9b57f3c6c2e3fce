//! Cutting SQL text into statements, as psql would.

use std::sync::LazyLock;

use anyhow::{Result, bail, ensure};
use regex_lite::Regex;

/// The start of a token: a quoted text, a comment, a word, a cast, a variable, or one character.
static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    let quoted = r#"[eE]'(?:[^'\\]|\\.|'')*'|'[^']*'|"[^"]*"|\$(?:[A-Za-z_]\w*)?\$"#;
    Regex::new(&format!(r"(?s)^(?:{quoted}|--[^\n]*|/\*|::|:?\w[\w$]*|\\[^\n]*|.)"))
        .expect("it is fixed")
});

/// A statement, or a line that begins with a backslash.
#[derive(Debug, PartialEq)]
pub struct Statement<'a> {
    pub line: usize,
    /// Without comments, and without the semicolon.
    pub tokens: Vec<&'a str>,
}

/// What a statement does to the transaction.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Control {
    Begin,
    Commit,
    Rollback,
}

impl Statement<'_> {
    pub fn text(&self) -> String {
        self.tokens.concat()
    }

    /// Its tokens other than white space, in capitals.
    pub fn words(&self) -> impl Iterator<Item = String> {
        self.tokens.iter().filter(|it| !it.trim().is_empty()).map(|it| it.to_ascii_uppercase())
    }

    pub fn control(&self) -> Result<Option<Control>> {
        let words = Vec::from_iter(self.words().take(5));
        let has = |word: &str| words.iter().any(|it| it == word);
        let control = match &*words[0] {
            "BEGIN" | "START" => Control::Begin,
            "COMMIT" | "END" => Control::Commit,
            "ROLLBACK" | "ABORT" if !has("TO") => Control::Rollback,
            "PREPARE" if words.get(1).is_some_and(|it| it == "TRANSACTION") => {
                bail!(
                    "line {}: only the workloads `sql` and `two_phase` prepare transactions",
                    self.line
                )
            }
            _ => return Ok(None),
        };
        ensure!(!has("CHAIN"), "line {}: write a new BEGIN in place of AND CHAIN", self.line);
        Ok(Some(control))
    }
}

/// The length of the token that `rest` begins with, or `None` if it is never closed.
fn token_length(rest: &str) -> Option<usize> {
    match TOKEN.find(rest)?.as_str() {
        "'" | "\"" => None,
        "/*" => {
            let (mut depth, mut at) = (1, 2);
            while depth > 0 {
                (depth, at) = match rest.as_bytes().get(at..at + 2)? {
                    b"/*" => (depth + 1, at + 2),
                    b"*/" => (depth - 1, at + 2),
                    _ => (depth, at + 1),
                };
            }
            Some(at)
        }
        tag if tag.len() > 1 && tag.starts_with('$') => {
            Some(rest[tag.len()..].find(tag)? + 2 * tag.len())
        }
        token => Some(token.len()),
    }
}

pub fn split(text: &str) -> Result<Vec<Statement<'_>>> {
    let (mut all, mut open) = (Vec::new(), None::<Statement<'_>>);
    // Within brackets, and within the body of a function, a semicolon ends nothing.
    let (mut rest, mut line, mut brackets, mut blocks) = (text, 1, 0, 0);
    while !rest.is_empty() {
        let Some(length) = token_length(rest) else {
            bail!("line {line}: a quote or a comment is not closed")
        };
        let (token, after) = rest.split_at(length);
        let is_blank =
            token.trim().is_empty() || token.starts_with("--") || token.starts_with("/*");
        match &*token.to_ascii_uppercase() {
            ";" if brackets == 0 && blocks == 0 => all.extend(open.take()),
            _ if token.starts_with('\\') => {
                all.extend(open.take());
                all.push(Statement { line, tokens: vec![token.trim_end()] });
            }
            _ if is_blank => open.iter_mut().for_each(|it| it.tokens.push(" ")),
            word => {
                let statement = open.get_or_insert(Statement { line, tokens: Vec::new() });
                let last = statement.tokens.iter().rfind(|it| **it != " ");
                match word {
                    "(" => brackets += 1,
                    ")" => brackets = i32::max(brackets - 1, 0),
                    "ATOMIC" if last.is_some_and(|it| it.eq_ignore_ascii_case("BEGIN")) => {
                        blocks += 1
                    }
                    "CASE" if blocks > 0 => blocks += 1,
                    "END" if blocks > 0 => blocks -= 1,
                    _ => {}
                }
                statement.tokens.push(token);
            }
        }
        (rest, line) = (after, line + token.matches('\n').count());
    }
    Ok(all.into_iter().chain(open).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn texts(sql: &str) -> Vec<String> {
        split(sql).unwrap().iter().map(|it| it.text().trim().to_owned()).collect()
    }

    #[test]
    fn only_a_bare_semicolon_ends_a_statement() {
        let whole = [
            r#"SELECT 'a;''b', E'\';', "c;", $$;$$, $x$ $$; $x$, $1, a$b$c, 'é'::text"#,
            "CREATE RULE r AS ON INSERT TO t DO (SELECT 1; SELECT 2)",
            "CREATE FUNCTION f() RETURNS int BEGIN ATOMIC SELECT CASE WHEN a THEN 1 END; END",
        ];
        assert_eq!(texts(&whole.join(";\r\n")), whole);
        assert_eq!(
            texts("a /* ; /* é */ ; */b -- ;\n;; \\set x 1;2\r\nc"),
            ["a  b", "\\set x 1;2", "c"]
        );
    }

    #[test]
    fn what_is_left_open_is_refused_with_its_line() {
        for text in ["a;\n'b", "a;\n/* /* */", "a;\n$x$ $$"] {
            assert!(split(text).unwrap_err().to_string().starts_with("line 2:"), "{text}");
        }
    }

    #[test]
    fn a_rollback_to_a_savepoint_ends_no_transaction() {
        let all = split("start transaction; rollback work to s; End; abort; prepare p as select")
            .unwrap();
        let controls = Vec::from_iter(all.iter().map(|it| it.control().unwrap()));
        let [begin, commit, rollback] =
            [Control::Begin, Control::Commit, Control::Rollback].map(Some);
        assert_eq!(controls, [begin, None, commit, rollback, None]);
        assert!(split("commit and chain").unwrap()[0].control().is_err());
    }
}
