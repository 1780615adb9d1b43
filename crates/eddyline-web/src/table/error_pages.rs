//! A site's own pages for the errors that this server makes.

use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use eddyline::while_doing;
use eddyline_http::{Author, Files, IntoReply, Middleware, Next, Reply, Request, Response, StatusCode};
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};

use crate::config::{At, Config, ErrorStatuses, Problem, Result, Site};

/// Single statuses come before classes.
#[derive(Clone)]
pub(super) struct ErrorPages(Arc<[Page]>);

struct Page {
    statuses: ErrorStatuses,
    folder: Files,
    url_path: String,
}

impl ErrorPages {
    /// `None` for a site that has none.
    pub(super) fn compile(site: &Site, config: &Config) -> Result<Option<Self>> {
        let pages = site.error_pages.iter();
        let pages =
            pages.map(|(&statuses, path)| Page::new(statuses, &config.resolve(path)).at(&*statuses.to_string()));
        Ok(Some(Self(pages.collect::<Result<_>>()?)).filter(|pages| !pages.0.is_empty()))
    }
}

impl Page {
    fn new(statuses: ErrorStatuses, path: &Path) -> Result<Self> {
        let cure = "name the page's file, relative to the site file's folder";
        let opened = File::open(path).map_err(|error| while_doing(format_args!("read {path:?}"), error));
        let is_file = opened.map_err(|error| Problem::new(format!("{error}; {cure}")))?.metadata()?.is_file();
        let name = path.file_name().filter(|_| is_file).ok_or_else(|| Problem::new(cure))?;
        let (folder, real) = (path.with_file_name("."), path.canonicalize()?);
        if !real.starts_with(folder.canonicalize()?) {
            return Err(Problem::new(format!("a link that leads out of its folder is never served; name {real:?}")));
        }
        let folder = Files::new(folder)?.dot_files(true);
        Ok(Self { statuses, folder, url_path: format!("/{}", percent_encode(name.as_bytes(), NON_ALPHANUMERIC)) })
    }
}

impl Middleware for ErrorPages {
    fn call(&self, request: Request<'_>, next: Next<'_>) -> Reply {
        let pages = self.0.clone();
        next.call(request).and_then(move |response| {
            // A back end's own errors pass, since its clients may read them.
            let is_own_error = response.author() == Author::Error;
            match pages.iter().find(|page| is_own_error && page.statuses.contains(response.status)) {
                Some(page) => page.folder.page(&page.url_path).map(|page| with_page(response, page)),
                None => response.into_reply(),
            }
        })
    }
}

/// The error keeps its status and its fields, such as `Retry-After`. If the page has gone, it keeps its text too.
fn with_page(mut error: Response, page: Response) -> Response {
    let Some(media_type) = page.headers.get("content-type").filter(|_| page.status == StatusCode::OK) else {
        return error;
    };
    error.body = page.body;
    error.with_header("content-type", media_type)
}
