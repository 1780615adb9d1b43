//! Between h2's message heads and ours.

use std::borrow::Cow;
use std::cell::RefCell;
use std::sync::{Arc, LazyLock};

use eddyline::event_loop::PerLoop;
use eddyline::time;
use http::header::{CONTENT_LENGTH, COOKIE, DATE, HOST};
use http::{HeaderMap, HeaderValue, Method, Version};

use crate::headers::is_about_transport;
use crate::http1::check_host;
use crate::request::Content;
use crate::server::date::{self, Date};
use crate::server::reply::Length;
use crate::server::stats::Counters;
use crate::target::Target;
use crate::{ConnectionInfo, Error, Headers, Request, Response, Result};

/// The request as HTTP/1.1 would have brought it, or `None` if it is malformed in a way that h2 lets through.
pub(super) fn request<'a>(
    head: &'a http::request::Parts,
    max_body_bytes: usize,
    info: &'a Arc<ConnectionInfo>,
) -> Option<Request<'a>> {
    let target = head.uri.path_and_query()?.as_str();
    if !(target.starts_with('/') || (target == "*" && head.method == Method::OPTIONS)) {
        return None;
    }
    let mut headers = Headers::new();
    let mut host = head.uri.authority().map(|authority| authority.as_str().as_bytes());
    let mut cookies = Vec::new();
    for (name, value) in &head.headers {
        let value = value.as_bytes();
        let is_other_host = name == HOST && !host.get_or_insert(value).eq_ignore_ascii_case(value);
        if is_other_host || value.trim_ascii().len() != value.len() {
            return None;
        } else if name == COOKIE {
            cookies.push(value);
        } else if name != HOST {
            headers.push(name.as_str(), value);
        }
    }
    if let Some(host) = host {
        check_host(host).ok()?;
        headers.push("host", host);
    }
    if !cookies.is_empty() {
        headers.push("cookie", &cookies.join(&b"; "[..]));
    }
    let (method, content) = (head.method.clone().into(), Content::Borrowed(&[]));
    Some(Request::from_parts(
        method,
        Target::new(target.into()),
        Version::HTTP_2,
        headers,
        content,
        max_body_bytes,
        Cow::Borrowed(info),
    ))
}

/// The head of `response`, which is made final.
pub(super) fn response(response: &mut Response, is_head: bool) -> Result<(http::Response<()>, Length)> {
    let length = response.finalize(is_head, &Counters::of_this_loop());
    let mut fields = HeaderMap::try_from(&response.headers)?;
    if response.headers.needs_review() {
        let date = fields.remove(DATE);
        strip(&mut fields);
        fields.extend(date.map(|date| (DATE, date)));
    }
    fields.remove(http::header::TE);
    fields.try_entry(DATE).map_err(Error::internal)?.or_insert_with(date_value);
    if let Some(len) = length.declared {
        fields.try_insert(CONTENT_LENGTH, len.into()).map_err(Error::internal)?;
    }
    let mut head = http::Response::new(());
    (*head.status_mut(), *head.headers_mut()) = (response.status, fields);
    Ok((head, length))
}

/// Removes the fields about transport, most of which HTTP/2 forbids.
pub(super) fn strip(fields: &mut HeaderMap) {
    while let Some(name) = fields.keys().find(|name| is_about_transport(name.as_str())).cloned() {
        fields.remove(name);
    }
}

fn date_value() -> HeaderValue {
    static CACHED: LazyLock<PerLoop<RefCell<HeaderValue>>> =
        LazyLock::new(|| PerLoop::new(|| HeaderValue::from_static("").into()));
    let (date, cached): (Date, _) = (date::at(time::recent()), CACHED.get());
    if cached.borrow().as_bytes() != date {
        cached.replace(HeaderValue::from_bytes(&date).expect("a date is printable"));
    }
    cached.borrow().clone()
}
