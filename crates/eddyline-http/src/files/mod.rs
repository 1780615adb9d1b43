//! Static files.
//!
//! A request is answered from the loop's [`cache`] if it can be, else by a [`lookup`] that only asks the kernel's
//! caches, else by the same lookup on a stage, where it may wait for the disk.

mod asset;
mod cache;
mod conditions;
mod listing;
mod lookup;
mod path;

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use eddyline::{fs, time, while_doing};
use http::{Method, StatusCode};

use self::asset::Codings;
use self::conditions::Conditions;
use self::lookup::{Found, Lookup, Mode};
use self::path::SitePath;
use crate::half_close::despite_half_close;
use crate::{Error, IntoReply, Reply, Request, Response, Result, Service};

/// Serves the files below a directory, with index files, types, ranges, validators and precompressed variants.
///
/// ```no_run
/// use eddyline_http::{Files, Router};
///
/// let router = Router::new().get("/health", |_| "ok").mount("/", Files::new("public")?);
/// # std::io::Result::Ok(())
/// ```
///
/// Only regular files are served, and no symbolic link leads out of the directory. A response is never older than
/// its request: change a file, or replace the whole directory, and the next request sees it.
#[derive(Clone, Debug)]
pub struct Files(Arc<Site>);

#[derive(Clone, Debug, Default)]
struct Site {
    /// Tells this site's entries in a loop's cache from those of sites with other settings.
    id: u64,
    root: PathBuf,
    lists_directories: bool,
    is_single_page: bool,
    shows_dot_files: bool,
    /// Files below the root that are never served.
    secrets: Vec<PathBuf>,
}

impl Files {
    /// Serves what is below `directory`.
    ///
    /// # Errors
    /// If that is not a directory that can be read.
    pub fn new(directory: impl AsRef<Path>) -> io::Result<Self> {
        let directory = directory.as_ref();
        let root = fs::open_beneath(directory, Path::new(".")).and_then(|_| std::path::absolute(directory));
        let explain = |error| while_doing(format_args!("serve {directory:?}"), error);
        Ok(Self(Arc::new(Site { id: new_id(), root: root.map_err(explain)?, ..Site::default() })))
    }

    /// Whether a directory with no index file is answered with a list of its entries. Off by default.
    #[must_use]
    pub fn listing(self, is_on: bool) -> Self {
        self.with(|site| site.lists_directories = is_on)
    }

    /// Whether the root's index file stands in for a missing page, as a single-page application needs. A path with an
    /// extension counts as a page only if the request accepts `text/html` by name. Off by default.
    #[must_use]
    pub fn single_page(self, is_on: bool) -> Self {
        self.with(|site| site.is_single_page = is_on)
    }

    /// Whether names that start with a dot are served. Off by default, for all but `.well-known`.
    #[must_use]
    pub fn dot_files(self, is_on: bool) -> Self {
        self.with(|site| site.shows_dot_files = is_on)
    }

    /// Never serves or lists the file at `path`, such as the server's own key, under any name.
    ///
    /// # Errors
    /// If there is no such file.
    pub fn except(self, path: impl AsRef<Path>) -> io::Result<Self> {
        let is_below = path.as_ref().canonicalize()?.starts_with(self.0.root.canonicalize()?);
        let path = std::path::absolute(path)?;
        Ok(self.with(|site| site.secrets.extend(is_below.then_some(path))))
    }

    fn with(mut self, change: impl FnOnce(&mut Site)) -> Self {
        let site = Arc::make_mut(&mut self.0);
        site.id = new_id();
        change(site);
        self
    }

    #[inline]
    fn serve(&self, wanted: Wanted, request: Request<'_>) -> Result<Reply> {
        let conditions = Conditions::of(&request);
        match cache::get(self.0.id, wanted.url_path(&request), conditions.codings) {
            Some(asset) => Ok(conditions.answer(&asset).into_reply()),
            None => self.look_up(wanted, conditions.codings, request),
        }
    }

    fn look_up(&self, wanted: Wanted, codings: Codings, request: Request<'_>) -> Result<Reply> {
        let path = SitePath::decode(wanted.url_path(&request), &self.0)?;
        let lookup = Lookup { site: self.0.clone(), path, codings, now: time::system_now() };
        match lookup.run(Mode::CachesOnly) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            found => return self.answer(found, wanted, codings, request),
        }
        let (files, request) = (self.clone(), request.into_owned());
        let found = despite_half_close(fs::run_blocking(move || lookup.run(Mode::Blocking)).reply_only());
        Ok(Reply::later(async move { files.answer(found.await.map_err(io::Error::from)?, wanted, codings, request) }))
    }

    fn answer(
        &self,
        found: io::Result<Found>,
        wanted: Wanted,
        codings: Codings,
        request: Request<'_>,
    ) -> Result<Reply> {
        let url_path = wanted.url_path(&request);
        let response = match found {
            Ok(Found::Asset(asset)) => {
                let response = Conditions::of(&request).answer(&asset);
                cache::put(self.0.id, url_path, codings, asset);
                response
            }
            Ok(Found::Directory) => redirect_to_directory(&request),
            Ok(Found::Listing(entries)) if wanted == Wanted::Path => {
                listing::page(entries, url_path == "/", request.path())
            }
            Ok(Found::Nothing) if self.0.is_single_page && url_path != "/" && is_for_page(&request) => {
                return self.serve(Wanted::Fallback, request);
            }
            Ok(Found::Nothing | Found::Listing(_)) => return Err(StatusCode::NOT_FOUND.into()),
            Err(error) if error.kind() == ErrorKind::PermissionDenied => return Err(StatusCode::FORBIDDEN.into()),
            Err(error) => return Err(Error::internal(while_doing(format_args!("read {url_path:?}"), error))),
        };
        Ok(response.into_reply())
    }
}

impl Service for Files {
    fn call(&self, request: Request<'_>) -> Reply {
        if !matches!(*request.method(), Method::GET | Method::HEAD) {
            let refusal = Response::from(Error::from(StatusCode::METHOD_NOT_ALLOWED));
            return refusal.with_header("allow", "GET, HEAD").into_reply();
        }
        self.serve(Wanted::Path, request).into_reply()
    }
}

/// Which file a request is answered with.
#[derive(Clone, Copy, PartialEq)]
enum Wanted {
    /// The one at its path.
    Path,
    /// The root's index file.
    Fallback,
}

impl Wanted {
    fn url_path<'r>(self, request: &'r Request<'_>) -> &'r str {
        match self {
            Self::Path => request.relative_path(),
            Self::Fallback => "/",
        }
    }
}

fn new_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

/// A missing script or image has to stay a 404, or the browser would try to run a page.
fn is_for_page(request: &Request<'_>) -> bool {
    Path::new(request.path()).extension().is_none() || request.headers().lists("accept", "text/html")
}

/// Adds the slash that relative links in an index file depend on.
fn redirect_to_directory(request: &Request<'_>) -> Response {
    // To a browser, `//name` and `/\name` are other hosts.
    let mut location = format!("/{}/", request.path().trim_start_matches('/').replace('\\', "%5C"));
    location.push_str(&request.target()[request.path().len()..]);
    let redirect = Response::from(StatusCode::MOVED_PERMANENTLY).with_header("location", location);
    redirect.with_header("cache-control", "no-cache")
}
