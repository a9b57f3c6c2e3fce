//! From text to tokens: names, integers, strings and punctuation, less comments.

use std::fmt;

use crate::error::{Code, Result};

#[derive(Debug, PartialEq)]
pub enum Token {
    /// A keyword or a name, in lower case.
    Word(String),
    QuotedName(String),
    Number(String),
    Text(String),
    Mark(char),
}

impl Token {
    /// Whether it is this keyword or punctuation mark.
    pub fn is(&self, text: &str) -> bool {
        match self {
            Token::Word(word) => word == text,
            Token::Mark(mark) => text.chars().eq([*mark]),
            Token::QuotedName(_) | Token::Number(_) | Token::Text(_) => false,
        }
    }
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Token::Word(text)
            | Token::QuotedName(text)
            | Token::Number(text)
            | Token::Text(text) => text.fmt(f),
            Token::Mark(mark) => mark.fmt(f),
        }
    }
}

pub fn tokenize(sql: &str) -> Result<Vec<Token>> {
    let mut tokens = Vec::new();
    let mut rest = sql.trim_start();
    while let Some(first) = rest.chars().next() {
        if rest.starts_with("--") {
            rest = rest.split_once('\n').map_or("", |(_, after)| after);
        } else if let Some(comment) = rest.strip_prefix("/*") {
            rest = comment
                .split_once("*/")
                .ok_or_else(|| Code::Syntax.because("a comment does not end"))?
                .1;
        } else {
            tokens.push(match first {
                '\'' => Token::Text(take_quoted(&mut rest, first)?),
                '"' => Token::QuotedName(take_quoted(&mut rest, first)?),
                '0'..='9' => Token::Number(
                    take_while(&mut rest, |next| next == '.' || is_in_word(next)).to_owned(),
                ),
                _ if is_in_word(first) => {
                    Token::Word(take_while(&mut rest, is_in_word).to_ascii_lowercase())
                }
                _ => {
                    rest = &rest[first.len_utf8()..];
                    Token::Mark(first)
                }
            });
        }
        rest = rest.trim_start();
    }
    Ok(tokens)
}

fn is_in_word(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

fn take_while<'a>(rest: &mut &'a str, belongs: impl Fn(char) -> bool) -> &'a str {
    let (taken, after) = rest.split_at(rest.find(|next| !belongs(next)).unwrap_or(rest.len()));
    *rest = after;
    taken
}

/// Inside the quotes, a doubled quote stands for one.
fn take_quoted(rest: &mut &str, quote: char) -> Result<String> {
    let mut text = String::new();
    loop {
        let unclosed = || Code::Syntax.because(format!("a {quote} is not closed"));
        let (part, after) = rest[1..].split_once(quote).ok_or_else(unclosed)?;
        text += part;
        *rest = after;
        if !after.starts_with(quote) {
            return Ok(text);
        }
        text.push(quote);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotes_and_comments() {
        let tokens = tokenize("Select /* x */ \"A\"\"b\", 'it''s', '' -- y\n-12é").unwrap();
        let shown: Vec<String> = tokens.iter().map(Token::to_string).collect();
        assert_eq!(shown, ["select", "A\"b", ",", "it's", ",", "", "-", "12é"]);
        for open in ["'a", "'a''", "\"a", "/* a"] {
            assert!(tokenize(open).is_err(), "{open}");
        }
    }
}
