//! Errors that name the line, the key and the cure.

use std::path::Path;
use std::string::FromUtf8Error;
use std::{fmt, io, iter};

use serde::de::DeserializeOwned;
use serde::de::value::{self, MapDeserializer};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::{Config, Route, Site, Source};

/// Why a configuration cannot be used. For a site file the message names the line and the key, and shows that line.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(String);

impl From<ConfigError> for io::Error {
    fn from(error: ConfigError) -> Self {
        Self::other(error)
    }
}

pub(crate) type Result<T, E = Problem> = std::result::Result<T, E>;

/// What is wrong with a configuration, and at which key. Each caller on the way out adds its own step with `at`.
#[derive(Debug)]
pub(crate) struct Problem {
    message: String,
    /// Innermost first.
    steps: Vec<Step>,
}

#[derive(Debug)]
pub(crate) enum Step {
    Key(String),
    Index(usize),
}

impl Problem {
    pub(crate) fn new(message: impl fmt::Display) -> Self {
        Self { message: message.to_string(), steps: Vec::new() }
    }

    pub(crate) fn at(mut self, step: impl Into<Step>) -> Self {
        self.steps.push(step.into());
        self
    }
}

impl From<io::Error> for Problem {
    fn from(error: io::Error) -> Self {
        Self::new(error)
    }
}

impl From<&str> for Step {
    fn from(key: &str) -> Self {
        Self::Key(key.to_owned())
    }
}

impl From<usize> for Step {
    fn from(index: usize) -> Self {
        Self::Index(index)
    }
}

/// [`Problem::at`] for a result.
pub(crate) trait At<T> {
    fn at(self, step: impl Into<Step>) -> Result<T>;
}

impl<T, E: Into<Problem>> At<T> for Result<T, E> {
    fn at(self, step: impl Into<Step>) -> Result<T> {
        self.map_err(|error| error.into().at(step))
    }
}

impl ConfigError {
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self(message.into())
    }

    pub(super) fn not_utf8(path: &Path, error: &FromUtf8Error) -> Self {
        let line = line_number(&error.as_bytes()[..error.utf8_error().valid_up_to()]);
        Self(format!("{}:{line}: the file is not in UTF-8; save it with that encoding", path.display()))
    }

    pub(super) fn from_problem(problem: &Problem, source: Option<&Source>) -> Self {
        let Some(source) = source else { return Self(problem.message.clone()) };
        let root = DeValue::Table(DeTable::parse_recoverable(&source.text).0.into_inner());
        let (mut value, mut offset, mut keys) = (&root, None, Vec::new());
        for step in problem.steps.iter().rev() {
            // A short form lacks the inner steps, and a single value the index.
            let inner = match step {
                Step::Index(index) => value.get(*index),
                Step::Key(key) => value.get(key.as_str()).inspect(|_| keys.push(key.as_str())),
            };
            if let Some(inner) = inner {
                (value, offset) = (inner.get_ref(), Some(inner.span().start));
            }
        }
        Self::located(source, offset, &keys, &problem.message)
    }

    pub(super) fn from_toml(error: &toml::de::Error, source: &Source) -> Self {
        let (root, syntax_errors) = DeTable::parse_recoverable(&source.text);
        let (root, offset) = (DeValue::Table(root.into_inner()), error.span().map(|span| span.start));
        if !syntax_errors.is_empty() {
            return Self::located(source, offset, &[], &with_syntax_cure(error.message()));
        }
        let keys = offset.and_then(|offset| keys_at(&root, offset)).unwrap_or_default();
        let message = match error.message().strip_prefix("unknown field ") {
            Some(rest) => unknown_key(rest),
            None => error.message().replace("missing field", "add the key").replace("a sequence", "a list"),
        };
        Self::located(source, offset, &keys, &message.replace("expected a boolean", "expected true or false"))
    }

    fn located(source: &Source, offset: Option<usize>, keys: &[&str], message: &str) -> Self {
        let path = source.path.display();
        let key = if keys.is_empty() { String::new() } else { format!("`{}`: ", keys.join(".")) };
        let Some(offset) = offset else { return Self(format!("{path}: {key}{message}")) };
        let number = line_number(&source.text.as_bytes()[..offset.min(source.text.len())]);
        let line = source.text.lines().nth(number - 1).unwrap_or_default().trim_start_matches('\u{feff}');
        let is_unseen = |it: &char| !it.is_ascii() && (it.is_whitespace() || matches!(it, '\u{200b}' | '\u{feff}'));
        let unseen = line.chars().find(is_unseen).map(u32::from);
        let note = unseen.map(|code| format!("\n  This line has the invisible character U+{code:04X}; type it again."));
        let line: String = line.trim().chars().take(200).map(|it| if it.is_control() { ' ' } else { it }).collect();
        Self(format!("{path}:{number}: {key}{message}\n  {number} | {line}{}", note.unwrap_or_default()))
    }
}

fn line_number(before: &[u8]) -> usize {
    before.iter().filter(|&&byte| byte == b'\n').count() + 1
}

/// The keys that lead to the innermost key or value at `offset`.
fn keys_at<'v>(value: &'v DeValue<'_>, offset: usize) -> Option<Vec<&'v str>> {
    let inside = |inner: &'v Spanned<DeValue<'_>>| {
        keys_at(inner.get_ref(), offset).or_else(|| inner.span().contains(&offset).then(Vec::new))
    };
    match value {
        DeValue::Array(items) => items.iter().find_map(inside),
        DeValue::Table(table) => table.iter().find_map(|(key, inner)| {
            let below = inside(inner).or_else(|| key.span().contains(&offset).then(Vec::new))?;
            Some(iter::once(key.get_ref().as_ref()).chain(below).collect())
        }),
        _ => None,
    }
}

/// `names` is the rest of serde's message: the unknown key and then the known ones, each in backticks.
fn unknown_key(names: &str) -> String {
    let mut names = names.split('`').skip(1).step_by(2);
    let (unknown, known) = (names.next().unwrap_or_default(), names.collect::<Vec<_>>());
    let likeness = |name: &str| strsim::jaro_winkler(name, &unknown.to_ascii_lowercase());
    let likeliest = known.iter().max_by(|one, other| likeness(one).total_cmp(&likeness(other)));
    let cure = if has_key::<Config>(unknown) {
        "it belongs at the top of the file, above the first [[site]]".to_owned()
    } else if unknown == "route" {
        "write [[site.route]], below a [[site]]".to_owned()
    } else if has_key::<Site>(unknown) {
        "it belongs directly below a [[site]], above that site's first [[site.route]]".to_owned()
    } else if has_key::<Route>(unknown) {
        "it belongs directly below a [[site.route]]".to_owned()
    } else if let Some(name) = likeliest.filter(|name| likeness(name) > 0.85) {
        format!("did you mean `{name}`?")
    } else {
        format!("the keys here are `{}`", known.join("`, `"))
    };
    format!("unknown key; {cure}")
}

fn has_key<T: DeserializeOwned>(key: &str) -> bool {
    let table = MapDeserializer::<_, value::Error>::new(iter::once((key, ())));
    !T::deserialize(table).is_err_and(|error| error.to_string().starts_with("unknown field"))
}

fn with_syntax_cure(message: &str) -> String {
    let cure = if message.contains("duplicate key") {
        "give each key once, and start each site with [[site]] and each route with [[site.route]]"
    } else if message.contains("carriage return") {
        "save the file with LF or CRLF at the ends of its lines"
    } else if message.contains("escape") {
        "put text that has a backslash in single quotes"
    } else {
        "the file is TOML, so write `key = \"text\"` with straight quotes, and start a comment with #"
    };
    format!("{message}; {cure}")
}
