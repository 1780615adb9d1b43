//! Static files.
//!
//! A request is answered from the loop's [`cache`] if it can be, else by a [`lookup`] that only asks the kernel's
//! caches, else by the same lookup on a stage, where it may wait for the disk.

mod answer;
mod asset;
mod cache;
#[cfg(feature = "compression")]
mod compressed;
mod conditions;
mod listing;
mod lookup;
mod media_type;
mod path;
mod secrets;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{fmt, io};

use eddyline::{fs, while_doing};
use http::{Method, StatusCode};

use self::answer::Wanted;
use self::lookup::{INDEX_FILES, Mode};
use crate::{Error, IntoReply, Reply, Request, Response, Service};

/// Serves the files below a directory, with index files, types, ranges, validators and compression.
///
/// ```no_run
/// use eddyline_http::{Files, Router};
///
/// let router = Router::new().get("/health", |_| "ok").mount("/", Files::new("public")?);
/// # std::io::Result::Ok(())
/// ```
///
/// Only regular files are served, and no symbolic link leads out of the directory. The cache's `dump.rdb` and
/// `appendonlydir` are hidden. A response is never older than its request: change a file, or replace the whole directory,
/// and the next request sees it.
#[derive(Clone)]
pub struct Files(Arc<Site>);

#[derive(Clone, Default)]
struct Site {
    /// Tells this site's entries in a loop's cache from those of sites with other settings.
    id: u64,
    root: PathBuf,
    lists_directories: bool,
    is_single_page: bool,
    shows_dot_files: bool,
    adds_html_extension: bool,
    compresses: bool,
    /// Absolute paths below the root that are never served.
    secrets: Vec<PathBuf>,
    /// Answers what no file does.
    otherwise: Option<Arc<dyn Service>>,
}

impl Files {
    /// Serves what is below `directory`.
    ///
    /// # Errors
    /// If that is not a directory that can be read.
    pub fn new(directory: impl AsRef<Path>) -> io::Result<Self> {
        let directory = directory.as_ref();
        let root = fs::open_beneath(directory, Path::new(".")).and_then(|_| std::path::absolute(directory));
        let root = root.map_err(|error| while_doing(format_args!("serve {directory:?}"), error))?;
        Ok(Self(Arc::new(Site { id: new_id(), root, compresses: true, ..Site::default() })))
    }

    /// Whether a directory with no index file is answered with a list of its entries. Off by default.
    #[must_use]
    pub fn listing(self, is_on: bool) -> Self {
        self.with(|site| site.lists_directories = is_on)
    }

    /// Whether the root's index file stands in for a missing page, as a single-page application needs. A path that has
    /// an extension or a hidden name counts as a page only if the request accepts `text/html` by name. Off by default.
    #[must_use]
    pub fn single_page(self, is_on: bool) -> Self {
        self.with(|site| site.is_single_page = is_on)
    }

    /// Whether names that start with a dot are served. Off by default, for all but `.well-known`.
    #[must_use]
    pub fn dot_files(self, is_on: bool) -> Self {
        self.with(|site| site.shows_dot_files = is_on)
    }

    /// Whether `/about` is answered with `about.html`, if there is no file called `about`. Off by default.
    #[must_use]
    pub fn html_extension(self, is_on: bool) -> Self {
        self.with(|site| site.adds_html_extension = is_on)
    }

    /// Whether text is compressed for the clients that accept brotli, zstd or gzip. Each file is compressed once, on
    /// a stage, and kept in memory. On by default. Precompressed files, such as `app.js.br`, are used either way.
    #[cfg(feature = "compression")]
    #[must_use]
    pub fn compression(self, is_on: bool) -> Self {
        self.with(|site| site.compresses = is_on)
    }

    /// Hands `service` every request that no file answers, in place of a 404 or a 405: a missing or hidden file, a
    /// directory with no page, a method other than `GET` and `HEAD`, and a WebSocket's handshake.
    #[must_use]
    pub fn otherwise(self, service: impl Service) -> Self {
        self.with(|site| site.otherwise = Some(Arc::new(service)))
    }

    /// Never serves or lists the file or directory at `path`, such as the server's own key, under any name. It need not
    /// exist yet.
    ///
    /// The copies that log rotation and editors leave beside a file are hidden too. For `access.log` those are such as
    /// `access.log.1`, `access.log-20270131.gz`, `access-2027-01-31.log` and `access.log~`.
    ///
    /// # Errors
    /// If it cannot be found out whether `path` is below the served directory.
    pub fn except(self, path: impl AsRef<Path>) -> io::Result<Self> {
        let path = std::path::absolute(path)?;
        let is_below = secrets::is_below(&path, &self.0.root);
        let is_below = is_below.map_err(|error| while_doing(format_args!("hide {path:?}"), error))?;
        Ok(self.with(|site| site.secrets.extend(is_below.then_some(path))))
    }

    /// Whether the directory has an index file at its top, as a [single-page application](Self::single_page) must. It
    /// may wait for the disk.
    pub fn has_index(&self) -> bool {
        let open = |name| self.0.open(Path::new(name), Mode::Blocking).ok().flatten();
        INDEX_FILES.iter().filter_map(open).any(|index| index.kind.is_file())
    }

    /// The whole file at `url_path`, for use as the content of another response, such as an error page. It has no
    /// validators, and is a 404 if there is no such file.
    ///
    /// # Panics
    /// If `url_path` is not percent-encoded.
    pub fn page(&self, url_path: &str) -> Reply {
        self.serve(Wanted::FileAlone, Request::new(Method::GET, url_path, "")).map(|mut response| {
            response.headers.retain(|name, _| !matches!(name, "accept-ranges" | "etag" | "last-modified" | "vary"));
            response
        })
    }

    fn with(mut self, change: impl FnOnce(&mut Site)) -> Self {
        let site = Arc::make_mut(&mut self.0);
        site.id = new_id();
        change(site);
        self
    }
}

impl Service for Files {
    fn call(&self, request: Request<'_>) -> Reply {
        let is_read = matches!(*request.method(), Method::GET | Method::HEAD);
        match &self.0.otherwise {
            Some(other) if !is_read || request.headers().lists("upgrade", "websocket") => other.call(request),
            _ if is_read => self.serve(Wanted::Path, request),
            _ => {
                let refusal = Response::from(Error::from(StatusCode::METHOD_NOT_ALLOWED));
                refusal.with_header("allow", "GET, HEAD").into_reply()
            }
        }
    }
}

impl fmt::Debug for Files {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Files").field("root", &self.0.root).finish_non_exhaustive()
    }
}

fn new_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Ordering::Relaxed)
}
