//! The paths of routes and the prefixes of mounts, parsed and checked.

use std::fmt;

use crate::target;

/// Why a route, a mount or a merge was refused. [`Router::try_build`](super::Router::try_build) returns it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RouteError(pub(super) String);

#[derive(Clone, Debug)]
pub(super) struct Pattern {
    /// As it was written, but a mount's has no final slash.
    pub(super) text: String,
    pub(super) segments: Vec<Segment>,
    pub(super) is_mount: bool,
}

/// What stands between two slashes. Literal text is spelt as in a [key](target::key).
#[derive(Clone, Debug)]
pub(super) enum Segment {
    Literal(String),
    Parameter {
        name: String,
        affixes: Affixes,
    },
    /// Takes the rest of the path. It has no suffix.
    Rest {
        name: String,
        affixes: Affixes,
    },
}

/// The literal text around a parameter, as in `page-{number}.html`.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Affixes {
    pub(super) prefix: Option<String>,
    pub(super) suffix: Option<String>,
}

impl Pattern {
    pub(super) fn route(path: &str) -> Result<Self, RouteError> {
        let segments = if path.bytes().all(|byte| byte.is_ascii_graphic()) {
            parse(path)
        } else {
            Err("must be percent-encoded".to_owned())
        };
        let segments = segments.map_err(|why| RouteError(format!("the path `{path}` {why}")))?;
        Ok(Self { text: path.to_owned(), segments, is_mount: false })
    }

    pub(super) fn mount(prefix: &str) -> Result<Self, RouteError> {
        let refuse = |why: &str| RouteError(format!("the prefix `{prefix}` {why}"));
        let mut segments = parse(prefix).map_err(|why| refuse(&why))?;
        if target::loose_reading(&target::literal_key(prefix)).is_some() {
            return Err(refuse("cannot have `;`, `\\` or `%2F`"));
        }
        if matches!(segments.last(), Some(Segment::Rest { .. })) {
            return Err(refuse("needs no `{*..}`, since a mount takes every path below its prefix"));
        }
        segments.pop_if(|last| matches!(last, Segment::Literal(text) if text.is_empty()));
        Ok(Self { text: prefix.trim_end_matches('/').to_owned(), segments, is_mount: true })
    }

    pub(super) fn has_parameters(&self) -> bool {
        self.segments.iter().any(|segment| !matches!(segment, Segment::Literal(_)))
    }

    /// Whether the handler is given a part of the path that the router has not read.
    pub(super) fn passes_rest_on(&self) -> bool {
        self.is_mount || matches!(self.segments.last(), Some(Segment::Rest { .. }))
    }

    /// The one key that matches, if there is only one.
    pub(super) fn literal_key(&self) -> Option<String> {
        (!self.is_mount && !self.has_parameters()).then(|| target::literal_key(&self.text))
    }

    /// Splits a path that matches a mount into the part that the prefix matched and the part below it.
    pub(super) fn split_at_prefix<'p>(&self, path: &'p str) -> (&'p str, &'p str) {
        let mut slashes = path.bytes().enumerate().filter(|&(_, byte)| byte == b'/');
        path.split_at(slashes.nth(self.segments.len()).map_or(path.len(), |(at, _)| at))
    }

    /// Appends the parameters of a key that matches, in the form of `Request::params`.
    pub(super) fn capture(&self, key: &str, params: &mut String) {
        let mut rest = &key[1..];
        for segment in &self.segments {
            let (text, after) = split_segment(rest);
            let found = match segment {
                Segment::Literal(_) => None,
                Segment::Parameter { name, affixes } => affixes.strip(text).map(|value| (name, value)),
                Segment::Rest { name, affixes } => affixes.strip(rest).map(|value| (name, value)),
            };
            if let Some((name, value)) = found {
                params.reserve(key.len() + self.text.len());
                params.extend([name, " ", value, " "]);
            }
            rest = after.unwrap_or_default();
        }
    }
}

impl Affixes {
    /// The parameter's value, which is never empty.
    #[inline]
    pub(super) fn strip<'t>(&self, text: &'t str) -> Option<&'t str> {
        let text = self.prefix.as_deref().map_or(Some(text), |prefix| text.strip_prefix(prefix))?;
        let text = self.suffix.as_deref().map_or(Some(text), |suffix| text.strip_suffix(suffix))?;
        (!text.is_empty()).then_some(text)
    }

    /// More literal text is more specific, and a prefix is more specific than a suffix of the same length.
    pub(super) fn specificity(&self) -> (usize, usize) {
        let [prefix, suffix] = [&self.prefix, &self.suffix].map(|affix| affix.as_ref().map_or(0, String::len));
        (prefix + suffix, prefix)
    }
}

/// The first segment, and what follows its slash if it has one.
#[inline]
pub(super) fn split_segment(path: &str) -> (&str, Option<&str>) {
    path.bytes().position(|byte| byte == b'/').map_or((path, None), |at| (&path[..at], Some(&path[at + 1..])))
}

/// An error is the end of a sentence about the path.
fn parse(path: &str) -> Result<Vec<Segment>, String> {
    let texts = path.strip_prefix('/').ok_or("must start with a slash")?.split('/');
    let segments = texts.map(parse_segment).collect::<Result<Vec<_>, _>>()?;
    let mut names = Vec::new();
    for (index, segment) in segments.iter().enumerate() {
        let is_last = index + 1 == segments.len();
        match segment {
            Segment::Literal(text) if text == "." || text == ".." || (text.is_empty() && !is_last) => {
                return Err("can never match, since it has an empty, `.` or `..` segment".to_owned());
            }
            Segment::Literal(_) => {}
            Segment::Rest { name, affixes } if !is_last || affixes.suffix.is_some() => {
                return Err(format!("must end with `{{*{name}}}`, which takes the rest of the path"));
            }
            Segment::Parameter { name, .. } | Segment::Rest { name, .. } if names.contains(&name) => {
                return Err(format!("has two parameters called `{name}`"));
            }
            Segment::Parameter { name, .. } | Segment::Rest { name, .. } => names.push(name),
        }
    }
    Ok(segments)
}

fn parse_segment(text: &str) -> Result<Segment, String> {
    // These are the spellings of other routers, which would silently be literal text here.
    let foreign = match text.split_at_checked(1) {
        Some((":" | "<", name)) if !name.is_empty() && !name.contains('{') => Some(("", name.trim_end_matches('>'))),
        Some(("*", name)) => Some(("*", if name.is_empty() || name == "*" { "rest" } else { name })),
        _ => None,
    };
    if let Some((star, name)) = foreign {
        let (first, escape) = (&text[..1], percent_encoding::percent_encode_byte(text.as_bytes()[0]));
        return Err(format!("has `{text}`; write `{{{star}{name}}}` for a parameter, or `{escape}` for a `{first}`"));
    }
    if text.contains(['?', '#']) {
        return Err("cannot have a query or a fragment; read the query with `Request::query`".to_owned());
    }
    if !text.contains(['{', '}']) {
        return Ok(Segment::Literal(target::literal_key(text)));
    }
    let parts = text.split_once('{').and_then(|(prefix, rest)| Some((prefix, rest.split_once('}')?)));
    let (prefix, (inside, suffix)) = parts
        .filter(|_| text.matches(['{', '}']).count() == 2)
        .ok_or_else(|| format!("has `{text}`, but a segment takes at most one `{{name}}`"))?;
    let name = inside.strip_prefix('*').unwrap_or(inside).to_owned();
    if name.is_empty() || name.contains([' ', '*', ':']) {
        return Err(format!("has `{{{inside}}}`, but a parameter is only a name, such as `{{id}}` or `{{*rest}}`"));
    }
    let [prefix, suffix] = [prefix, suffix].map(|affix| (!affix.is_empty()).then(|| target::literal_key(affix)));
    let affixes = Affixes { prefix, suffix };
    Ok(if inside.starts_with('*') { Segment::Rest { name, affixes } } else { Segment::Parameter { name, affixes } })
}

impl fmt::Display for RouteError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl std::error::Error for RouteError {}
