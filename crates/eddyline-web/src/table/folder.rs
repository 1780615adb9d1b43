//! From a route's `files` and the keys that go with it to [`Files`].

use eddyline_http::Files;

use super::compiler::Compiler;
use crate::config::{Problem, Result, Route};

/// `None` for a route with no `files`.
pub(super) fn compile(route: &Route, compiler: &mut Compiler<'_>) -> Result<Option<Files>> {
    let Some(named) = &route.files else { return Ok(None) };
    let folder = compiler.config.resolve(named);
    if named.as_os_str().is_empty() {
        return Err(Problem::new("name a folder; \".\" is the one that this file is in"));
    }
    if folder.is_file() {
        let cure = "name the folder that it is in; a route with `exact = true` serves the one file with its name";
        return Err(Problem::new(format!("{folder:?} is a file; {cure}")));
    }
    let files = Files::new(&folder).map_err(|error| match &compiler.config.source {
        Some(_) if named.is_relative() => {
            Problem::new(format!("{error}; a path is relative to the site file's folder"))
        }
        _ => error.into(),
    })?;
    if route.spa && !files.has_index() {
        return Err(Problem::new(format!(
            "a single-page application needs an index.html in {folder:?}; build it first"
        )));
    }
    let secrets = compiler.secrets_below(&folder)?;
    let Route { listing, spa, dot_files, html_extension, .. } = *route;
    let compresses = route.compression.unwrap_or(true);
    // Routes with the same settings share their cached files, and keep them over a reload.
    let shared = compiler.keep((&folder, &secrets, listing, spa, dot_files, html_extension, compresses), || {
        let files = files.listing(listing).single_page(spa).dot_files(dot_files);
        Ok(secrets.iter().try_fold(files.html_extension(html_extension).compression(compresses), Files::except)?)
    });
    shared.map(Some)
}
