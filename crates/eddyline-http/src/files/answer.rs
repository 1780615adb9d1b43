//! A request's way through the cache, the lookup and compression to its response.

use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::time::Instant;

use eddyline::{fs, time, while_doing};
use http::StatusCode;

use super::asset::Representation;
use super::cache::{self, Key};
use super::conditions::Conditions;
use super::lookup::{Found, Lookup, Mode};
use super::path::SitePath;
use super::{Files, listing};
use crate::coding::Codings;
use crate::half_close::despite_half_close;
use crate::{Error, IntoReply, Reply, Request, Response, Result};

/// Which file a request is answered with.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Wanted {
    /// The one at its path, or else whatever stands in for that.
    Path,
    /// The one at its path, with nothing to stand in.
    FileAlone,
    /// The root's index file.
    Fallback,
}

/// A lookup that the cache could not spare.
#[derive(Clone, Copy)]
struct Search {
    wanted: Wanted,
    codings: Codings,
    started: Instant,
}

impl Files {
    #[inline]
    pub(super) fn serve(&self, wanted: Wanted, request: Request<'_>) -> Reply {
        let conditions = Conditions::of(&request);
        let codings = conditions.codings;
        let key = Key { site: &self.0, url_path: wanted.url_path(&request), codings };
        match cache::with(key, |asset| conditions.answer(asset)) {
            Some(response) => response.into_reply(),
            None => self.look_up(Search { wanted, codings, started: Instant::now() }, request).into_reply(),
        }
    }

    fn look_up(&self, search: Search, request: Request<'_>) -> Result<Reply> {
        let Some(path) = SitePath::decode(search.wanted.url_path(&request), &self.0)? else {
            return Ok(self.answer_without_file(search.wanted, request));
        };
        let now = time::system_now();
        match Lookup::new(&self.0, Mode::CachesOnly, search.codings, now).run(&path) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            found => return self.answer(found, search, request),
        }
        let (files, site, request) = (self.clone(), self.0.clone(), request.into_owned());
        let found = fs::run_blocking(move || Lookup::new(&site, Mode::Blocking, search.codings, now).run(&path));
        let found = despite_half_close(found.reply_only());
        Ok(Reply::later(async move { files.answer(found.await.map_err(io::Error::from)?, search, request) }))
    }

    fn answer(&self, found: io::Result<Found>, search: Search, request: Request<'_>) -> Result<Reply> {
        let url_path = search.wanted.url_path(&request);
        match found {
            Ok(Found::File(file)) => Ok(self.compress_and_send(file, search, request)),
            Ok(Found::Directory) if search.wanted == Wanted::Path => Ok(redirect_to_directory(&request).into_reply()),
            Ok(Found::Listing(path)) if search.wanted == Wanted::Path => {
                Ok(Reply::later(self.clone().list(path, request.into_owned())))
            }
            Ok(_) => Ok(self.answer_without_file(search.wanted, request)),
            Err(error) => Err(unreadable(url_path, error)),
        }
    }

    async fn list(self, path: PathBuf, request: Request<'static>) -> Result<Reply> {
        let (url_path, rows) =
            (request.relative_path(), despite_half_close(listing::make(self.0.clone(), path)).await?);
        let page = listing::page(rows.map_err(|error| unreadable(url_path, error))?, url_path == "/", request.path());
        #[cfg(feature = "compression")]
        if self.0.compresses {
            let (coding, is_head) =
                (Conditions::of(&request).codings.iter().next(), request.method() == http::Method::HEAD);
            return crate::middleware::compression::encode(page, coding, is_head);
        }
        Ok(page.into_reply())
    }

    #[cfg_attr(not(feature = "compression"), expect(unused_mut, reason = "only compression changes the file"))]
    fn compress_and_send(&self, mut file: Representation, search: Search, request: Request<'_>) -> Reply {
        #[cfg(feature = "compression")]
        if self.0.compresses
            && let Some(copy) = super::compressed::Key::for_copy_of(&file, search.codings)
            && !copy.apply_if_cached(&mut file)
        {
            let (files, request) = (self.clone(), request.into_owned());
            return Reply::later(async move {
                despite_half_close(copy.apply(&mut file)).await;
                files.send(&file, search, &request)
            });
        }
        self.send(&file, search, &request).into_reply()
    }

    fn send(&self, file: &Representation, search: Search, request: &Request<'_>) -> Response {
        let asset = file.to_asset();
        let response = Conditions::of(request).answer(&asset);
        let key = Key { site: &self.0, url_path: search.wanted.url_path(request), codings: search.codings };
        cache::offer(key, file, asset, search.started);
        response
    }

    fn answer_without_file(&self, wanted: Wanted, request: Request<'_>) -> Reply {
        match (wanted, &self.0.otherwise) {
            (Wanted::Path, _) if self.0.is_single_page && is_for_page(&request) => {
                self.serve(Wanted::Fallback, request)
            }
            (Wanted::Path | Wanted::Fallback, Some(other)) => other.call(request),
            _ => Error::from(StatusCode::NOT_FOUND).into_reply(),
        }
    }
}

impl Wanted {
    #[inline]
    fn url_path<'r>(self, request: &'r Request<'_>) -> &'r str {
        match self {
            Self::Path | Self::FileAlone => request.relative_path(),
            Self::Fallback => "/",
        }
    }
}

fn unreadable(url_path: &str, error: io::Error) -> Error {
    match error.kind() {
        ErrorKind::PermissionDenied => StatusCode::FORBIDDEN.into(),
        _ => Error::internal(while_doing(format_args!("read {url_path:?}"), error)),
    }
}

/// A missing script or image has to stay a 404, or the browser would try to run a page. So does a probe for `/.git/HEAD`.
fn is_for_page(request: &Request<'_>) -> bool {
    let looks_like_file = last_segment(request).contains('.') || request.relative_path().contains("/.");
    !looks_like_file || request.headers().lists("accept", "text/html")
}

/// Adds the slash that relative links in an index file depend on. The location is itself relative, so that it stays
/// right behind a proxy that replaces the start of the path.
fn redirect_to_directory(request: &Request<'_>) -> Response {
    let query = &request.target()[request.path().len()..];
    let location = format!("./{}/{query}", last_segment(request));
    let redirect = Response::from(StatusCode::MOVED_PERMANENTLY).with_header("location", location);
    redirect.with_header("cache-control", "no-cache")
}

fn last_segment<'r>(request: &'r Request<'_>) -> &'r str {
    request.path().rsplit('/').next().unwrap_or_default()
}
