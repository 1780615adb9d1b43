//! Finding the guarded routes that a path could be taken for.
//!
//! Routes match a path strictly, but what answers may not. Express ignores letter case and a final slash, Tomcat drops
//! what follows a semicolon, some servers decode twice, and `/docs/` is the file `/docs/index.html`. So each path is
//! also *folded*, which removes all such differences, and compared with the folded paths of the guarded routes.
//!
//! This starts from the path's normal form. The proxy sends that form too, if a path has dots or starts with `//`.

use std::borrow::Cow;
use std::sync::Arc;

use eddyline_http::{Error, Request, Result};
use percent_encoding::percent_decode_str;
use unicode_normalization::UnicodeNormalization;

use super::Guard;
use crate::config::Route;
use crate::path_tree::PathTree;

const INDEX_FILES: [&str; 2] = ["index.html", "index.htm"];
const COMPRESSED_SUFFIXES: [&str; 3] = [".br", ".gz", ".zst"];
/// How many times a chain of servers may decode a path.
const MAX_DECODINGS: usize = 3;

/// A site's guarded routes, by their folded paths.
#[derive(Default)]
pub(crate) struct Spellings(PathTree<Vec<Arc<GuardedRoute>>>);

pub(super) struct GuardedRoute {
    index: usize,
    /// Those that the route names itself.
    pub(super) guards: Vec<Guard>,
}

impl Spellings {
    /// `finds_html` says that the site answers `/about` with about.html.
    pub(crate) fn add(&mut self, index: usize, route: &Route, guards: Vec<Guard>, finds_html: bool) {
        let guarded = Arc::new(GuardedRoute { index, guards });
        let mut insert = |path: &str, is_exact| {
            self.0.slot(segments(path), is_exact).get_or_insert_default().push(guarded.clone());
        };
        let path = fold_case(route.path.to_string().into());
        insert(&path, route.exact);

        // The other paths that lead to the same file.
        let mut files = Vec::from(INDEX_FILES.map(|name| format!("{path}/{name}")));
        files.extend(INDEX_FILES.iter().filter_map(|name| path.strip_suffix(&format!("/{name}"))).map(str::to_owned));
        if finds_html {
            files.push(path.strip_suffix(".html").map_or_else(|| format!("{path}.html"), str::to_owned));
        }
        files.push(path.into_owned());
        for file in files {
            insert(&file, true);
            COMPRESSED_SUFFIXES.iter().for_each(|suffix| insert(&format!("{file}{suffix}"), true));
        }
    }

    /// The guarded routes that the request's path could be taken for, besides the `enclosing` ones that it is really in.
    ///
    /// # Errors
    /// If the path hides a `..` segment, with which it could be taken for any.
    pub(super) fn find(&self, request: &Request<'_>, enclosing: &[usize]) -> Result<Vec<&GuardedRoute>> {
        let mut found = Vec::new();
        let mut look_up = |path: &str| {
            let folded = fold_case(decode(path));
            if folded.contains("..") && folded.split(['/', '\\', ';', '?', '#', '\0']).any(|name| trim(name) == "..") {
                return Err(Error::bad_request("the path hides a `..` segment"));
            }
            let before_query = folded.split(['?', '#', '\0']).next().unwrap_or_default();
            self.0.walk(segments(before_query), |routes| {
                found.extend(routes.iter().map(Arc::as_ref).filter(|route| !enclosing.contains(&route.index)));
            });
            Ok(())
        };
        let path = request.path();
        look_up(path)?;
        // Dropping parameters before decoding gives other segments than after: `/a;x%2Fy/b` is then `/a/b`.
        if path.contains(';') {
            look_up(&path.split('/').map(without_parameters).collect::<Vec<_>>().join("/"))?;
        }
        found.sort_by_key(|route| route.index);
        found.dedup_by_key(|route| route.index);
        Ok(found)
    }
}

fn decode(path: &str) -> Cow<'_, str> {
    let mut path = Cow::from(path);
    for _ in 0..MAX_DECODINGS {
        if path.contains('%') {
            path = percent_decode_str(&path).decode_utf8_lossy().into_owned().into();
        }
    }
    path
}

/// Also joins Unicode's equivalent spellings. Going through upper case joins `ı` and `i`, which differ only in lower case.
fn fold_case(path: Cow<'_, str>) -> Cow<'_, str> {
    let is_folded = path.bytes().all(|byte| byte.is_ascii() && !byte.is_ascii_uppercase());
    if is_folded { path } else { path.nfkc().collect::<String>().to_uppercase().to_lowercase().into() }
}

/// Windows ignores dots and spaces at the end of a name, and several frameworks trim each segment.
fn segments(path: &str) -> impl Iterator<Item = &str> {
    let names = path.split(['/', '\\']).map(|name| trim(without_parameters(name)).trim_end_matches(['.', ' ']));
    names.filter(|name| !name.is_empty())
}

fn without_parameters(segment: &str) -> &str {
    segment.split(';').next().unwrap_or_default()
}

fn trim(name: &str) -> &str {
    name.trim_matches(|it: char| it.is_whitespace() || it.is_control() || matches!(it, '\u{feff}' | '\u{fffd}'))
}
