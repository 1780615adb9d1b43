//! The path and query that a back end is asked for.
//!
//! Routes and their guards judge a path in its normal form, but a signature covers it as the client spelt it. So the
//! part below the prefix keeps its spelling, unless some back end could read that as another path.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;

use crate::{Error, Request, Result};

/// The target for a back end on which `base`, if there is one, replaces the prefix.
#[inline]
pub(super) fn for_back_end<'r>(request: &'r Request<'_>, base: Option<&str>) -> Result<Cow<'r, str>> {
    let (path, rest) = (request.path(), request.relative_path());
    if climbs(rest) {
        return Err(Error::bad_request("the path has a `..` segment"));
    }
    let (normal, sent) = (request.target(), request.target_as_sent());
    if base.is_none() && std::ptr::eq(normal, sent) {
        return Ok(normal.into());
    }
    let (prefix, query) = (&path[..path.len() - rest.len()], &normal[path.len()..]);
    let join = |rest: &str| match base {
        None => [prefix, rest, query].concat(),
        Some(base) if rest.is_empty() => [base, query].concat(),
        Some(base) => [base.trim_end_matches('/'), rest, query].concat(),
    };
    let sent_path = sent.split_once('?').map_or(sent, |(path, _)| path);
    // To a parser of URLs, what follows two leading slashes is a host.
    let as_sent = is_unambiguous(sent_path).then(|| join(below(prefix, sent_path))).filter(|it| !it.starts_with("//"));
    Ok(as_sent.unwrap_or_else(|| join(rest)).into())
}

/// Whether any common back end would take `path` for one that leaves the prefix.
fn climbs(path: &str) -> bool {
    path.contains("..") && segments(path, |segment| segment == b"..")
}

/// Whether `path` differs from its normal form only in repeated slashes and in which plain characters are escaped.
/// Back ends disagree about dot segments, `\`, `#`, broken escapes and raw bytes beyond ASCII.
fn is_unambiguous(path: &str) -> bool {
    let is_escape = |after: &str| after.get(..2).is_some_and(|digits| digits.bytes().all(|it| it.is_ascii_hexdigit()));
    path.is_ascii()
        && !path.contains(['\\', '#'])
        && path.split('%').skip(1).all(is_escape)
        && !segments(path, |segment| segment == b"." || segment == b"..")
}

/// Whether any segment `matches`, in the loosest reading of `path`.
fn segments(path: &str, matches: impl Fn(&[u8]) -> bool) -> bool {
    Cow::from(percent_decode_str(path)).split(|byte| b"/\\;#".contains(byte)).any(matches)
}

/// What is left of `path` after as many segments as `prefix` has.
fn below<'p>(prefix: &str, path: &'p str) -> &'p str {
    prefix.split('/').filter(|segment| !segment.is_empty()).fold(path, |rest, _| {
        let rest = rest.trim_start_matches('/');
        &rest[rest.find('/').unwrap_or(rest.len())..]
    })
}
