//! The entity tags of compressed responses.
//!
//! Compression changes the bytes, so a strong `ETag` no longer holds. Making it weak would break `If-Match`, which no
//! weak tag satisfies. So the tag gets a *mark* that names the coding, as in `"v1~gzip"`, and loses it again when a
//! request quotes it. The service behind sees only its own tags.

use http::StatusCode;

use crate::coding::{Coding, Codings};
use crate::middleware::vary_by;
use crate::{Headers, Request, Response};

/// The `If-None-Match` of a request, as the client sent it, if it names a copy in the coding of this response.
pub(super) struct CachedCopies {
    field: String,
    coding: Coding,
}

/// Marks the `ETag` in `headers`, unless it is weak.
pub(super) fn mark(headers: &mut Headers<'_>, coding: Coding) {
    if let Some(tag) = marked_tag(headers, coding) {
        replace(headers, "etag", &tag);
    }
}

/// Takes the marks out of the conditions of a request that is to be answered in `coding`.
pub(super) fn unmark(request: &mut Request<'_>, coding: Option<Coding>) -> Option<CachedCopies> {
    // `If` is WebDAV's form of `If-Match`.
    for name in ["if-match", "if"] {
        if has_mark(request, name) {
            Codings::ALL.iter().for_each(|coding| _ = unmark_field(request, name, coding));
        }
    }
    // A copy in another coding is of no use to this client, so its tag must go on matching nothing.
    let coding = coding.filter(|_| has_mark(request, "if-none-match"))?;
    unmark_field(request, "if-none-match", coding).map(|field| CachedCopies { field, coding })
}

impl CachedCopies {
    /// A cache finds the copy that a 304 confirms by its tag, so that has to be the marked one.
    pub(super) fn confirm(&self, response: &mut Response) {
        let is_cached = |tag: &String| response.status == StatusCode::NOT_MODIFIED && self.field.contains(tag);
        if let Some(tag) = marked_tag(&response.headers, self.coding).filter(is_cached) {
            replace(&mut response.headers, "etag", &tag);
            vary_by(response, "accept-encoding");
        }
    }
}

fn marked_tag(headers: &Headers<'_>, coding: Coding) -> Option<String> {
    let unclosed = headers.get("etag").filter(|tag| tag.starts_with('"'))?.strip_suffix('"')?;
    Some(format!("{unclosed}{}", ending(coding)))
}

/// Neither hexadecimal nor Base64 has a tilde, so a service's own tag does not end like this by chance.
fn ending(coding: Coding) -> String {
    format!("~{}\"", coding.name())
}

fn has_mark(request: &Request<'_>, name: &str) -> bool {
    request.headers().get_all(name).any(|line| line.contains(&b'~'))
}

/// Returns the field as it was, if it has changed.
fn unmark_field(request: &mut Request<'_>, name: &str, coding: Coding) -> Option<String> {
    let lines: Vec<_> = request.headers().get_all(name).collect();
    let ending = ending(coding);
    let field = String::from_utf8(lines.join(&b", "[..])).ok().filter(|field| field.contains(&ending))?;
    replace(request.headers_mut(), name, &field.replace(&ending, "\""));
    Some(field)
}

fn replace(headers: &mut Headers<'_>, name: &str, value: &str) {
    headers.remove(name);
    headers.push(name, value.as_bytes());
}
