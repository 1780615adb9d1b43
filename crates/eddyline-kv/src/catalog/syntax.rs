//! Turns the syntax in `commands.txt` into the tree that `COMMAND DOCS` gives, from which redis-cli makes its hints.
//!
//! `WORD` is written as it stands, and `name` stands for a value: a key if it is `key` or ends in `-key`, and otherwise
//! a string unless `:int`, `:float`, `:time` or `:glob` follows. `[a]` is optional, `(a b)` is a group, `a | b` is a
//! choice, and `a...` may be repeated.

use std::iter::Peekable;

#[derive(Debug)]
pub(crate) struct Argument {
    pub(crate) name: String,
    /// A word that is written before it.
    pub(crate) token: Option<&'static str>,
    pub(crate) shape: Shape,
    pub(crate) is_optional: bool,
    pub(crate) is_repeated: bool,
    /// The token is written before each repeat.
    pub(crate) repeats_token: bool,
}

#[derive(Debug)]
pub(crate) enum Shape {
    /// There is only the token.
    Token,
    /// One value, with the name of its type.
    Value(&'static str),
    Choice(Vec<Argument>),
    Group(Vec<Argument>),
}

impl Argument {
    fn new(name: &str, shape: Shape) -> Self {
        let name = name.to_ascii_lowercase();
        Self { name, token: None, shape, is_optional: false, is_repeated: false, repeats_token: false }
    }

    fn word(word: &'static str) -> Self {
        if !word.starts_with(|first: char| first.is_ascii_lowercase()) {
            return Self { token: Some(word), ..Self::new(word, Shape::Token) };
        }
        let (name, kind) = match word.split_once(':') {
            Some((name, "int")) => (name, "integer"),
            Some((name, "float")) => (name, "double"),
            Some((name, "time")) => (name, "unix-time"),
            Some((name, _)) => (name, "pattern"),
            None => (word, if word == "key" || word.ends_with("-key") { "key" } else { "string" }),
        };
        Self::new(name, Shape::Value(kind))
    }

    /// One argument for several. A word at their start becomes its token.
    fn sequence(mut parts: Vec<Self>) -> Self {
        let has_token = parts.len() > 1 && matches!(parts[0].shape, Shape::Token) && !parts[0].is_optional;
        let token = has_token.then(|| parts.remove(0).token).flatten();
        let name = format!("{}-block", token.unwrap_or(&parts[0].name));
        match <[Self; 1]>::try_from(parts) {
            Ok([only]) if token.is_none() => only,
            Ok([only]) if only.token.is_none() && !only.is_optional => Self { token, ..only },
            Ok(only) => Self { token, ..Self::new(&name, Shape::Group(only.into())) },
            Err(parts) => Self { token, ..Self::new(&name, Shape::Group(parts)) },
        }
    }
}

pub(super) fn parse(syntax: &'static str) -> Vec<Argument> {
    let pieces = syntax.split(' ').flat_map(|word| word.split_inclusive(['[', '(']));
    let symbols = pieces.flat_map(|piece| {
        let (word, closers) = piece.split_at(piece.find([']', ')', '.']).unwrap_or(piece.len()));
        [word].into_iter().chain(closers.matches([']', ')', '.']))
    });
    parse_sequence(&mut symbols.filter(|symbol| !symbol.is_empty()).peekable())
}

/// Reads up to a `|` or the end of the group.
fn parse_sequence(symbols: &mut Peekable<impl Iterator<Item = &'static str>>) -> Vec<Argument> {
    let mut parts = Vec::new();
    while let Some(symbol) = symbols.next_if(|symbol| !matches!(*symbol, "|" | "]" | ")")) {
        let mut part = if matches!(symbol, "[" | "(") { parse_group(symbols) } else { Argument::word(symbol) };
        part.is_optional |= symbol == "[";
        while symbols.next_if_eq(&".").is_some() {
            (part.is_repeated, part.repeats_token) = (true, part.token.is_some());
        }
        parts.push(part);
    }
    parts
}

fn parse_group(symbols: &mut Peekable<impl Iterator<Item = &'static str>>) -> Argument {
    let mut choices = vec![Argument::sequence(parse_sequence(symbols))];
    while symbols.next() == Some("|") {
        choices.push(Argument::sequence(parse_sequence(symbols)));
    }
    match <[Argument; 1]>::try_from(choices) {
        Ok([only]) => only,
        Err(choices) => Argument::new(&format!("{}-choice", choices[0].name), Shape::Choice(choices)),
    }
}
