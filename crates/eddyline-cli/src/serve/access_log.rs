//! The access log, in the combined format that log analysers read.
//!
//! A stage writes it, so a slow disk or a full pipe never stalls a loop. If the stage falls too far behind, lines are
//! dropped and their number is reported.

use std::fs::File;
use std::io::{self, Write};
use std::net::IpAddr;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use eddyline::signal::{Signal, Signals};
use eddyline::stage::{self, Stage};
use eddyline::{task, time, while_doing};
use eddyline_http::{Method, Next, Reply, Request, Response, Version};

/// What nginx logs for a client that left before it was answered.
const CLIENT_LEFT: u16 = 499;

#[derive(Clone)]
pub(super) struct AccessLog {
    writer: Stage<Job, ()>,
    dropped: Arc<AtomicU64>,
}

enum Job {
    Write(Line),
    /// Writes nothing. Every batch begins by following a rotation, so this is enough to let go of the old file.
    Reopen,
}

struct Line {
    peer: Option<IpAddr>,
    time: SystemTime,
    method: Method,
    target: String,
    version: Version,
    referer: Vec<u8>,
    user_agent: Vec<u8>,
    status: u16,
    body_len: Option<u64>,
}

/// Logs its line when it is dropped, whether or not there was a response.
struct Pending {
    log: AccessLog,
    line: Option<Line>,
}

impl AccessLog {
    /// `-` is the standard output.
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        let file = open(path).map_err(|error| while_doing(format_args!("log to {path:?}"), error))?;
        let (path, dropped) = (path.to_owned(), Arc::<AtomicU64>::default());
        let output = Mutex::new(Output { path, file, dropped: dropped.clone(), has_failed: false });
        let weigh = |job: &Job| match job {
            Job::Write(line) => size_of::<Job>() + line.target.len() + line.referer.len() + line.user_agent.len(),
            Job::Reopen => size_of::<Job>(),
        };
        let builder = stage::service("access-log").threads(1..=1).max_batch(1024).weigh(weigh);
        let writer = builder.handle_batches(Vec::new, move |text, batch| {
            text.clear();
            for (job, reply) in batch {
                if let Job::Write(line) = job {
                    line.write_to(text).expect("a vector takes every write");
                }
                reply.send(());
            }
            output.lock().expect("writing does not panic").write(text);
        });
        Ok(Self { writer, dropped })
    }

    /// Reopens the file on SIGHUP and SIGUSR1, for as long as the current loop runs.
    pub(super) fn reopen_on_signals(self) {
        match Signals::new(&[Signal::HANG_UP, Signal::USER_1]) {
            Ok(mut signals) => drop(task::spawn_background(async move {
                loop {
                    signals.next().await;
                    // If the queue is full, the lines in it have the same effect.
                    _ = self.writer.submit(Job::Reopen);
                }
            })),
            Err(error) => tracing::warn!(%error, "cannot watch signals; a rotated log is reopened at its next line"),
        }
    }

    pub(super) fn record(&self, request: Request<'_>, next: Next<'_>) -> Reply {
        let field = |name| request.headers().get_all(name).next().unwrap_or(b"-").to_vec();
        let line = Line {
            peer: request.connection().peer.map(|peer| peer.ip().to_canonical()),
            time: time::system_now(),
            method: request.method().clone(),
            target: request.target_as_sent().to_owned(),
            version: request.version(),
            referer: field("referer"),
            user_agent: field("user-agent"),
            status: CLIENT_LEFT,
            body_len: Some(0),
        };
        let pending = Pending { log: self.clone(), line: Some(line) };
        next.call(request).map(move |response| pending.finish(response))
    }
}

impl Pending {
    fn finish(mut self, response: Response) -> Response {
        if let Some(line) = &mut self.line {
            line.status = response.status.as_u16();
            line.body_len = if line.method == Method::HEAD { Some(0) } else { response.body.exact_len() };
        }
        response
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        if self.line.take().is_some_and(|line| self.log.writer.submit(Job::Write(line)).is_err()) {
            self.log.dropped.fetch_add(1, Ordering::Relaxed);
        }
    }
}

impl Line {
    /// Whatever a client chose is escaped, so that it can forge neither a line nor a terminal's control sequence.
    fn write_to(&self, text: &mut Vec<u8>) -> io::Result<()> {
        let Self { method, version, status, .. } = self;
        let peer = self.peer.map_or_else(|| "-".to_owned(), |peer| peer.to_string());
        let len = self.body_len.map_or_else(|| "-".to_owned(), |len| len.to_string());
        let date = httpdate::fmt_http_date(self.time);
        let (day, month, year, clock) = (&date[5..7], &date[8..11], &date[12..16], &date[17..25]);
        let [target, referer, agent] =
            [self.target.as_bytes(), &self.referer, &self.user_agent].map(<[u8]>::escape_ascii);
        write!(text, "{peer} - - [{day}/{month}/{year}:{clock} +0000] ")?;
        writeln!(text, "\"{method} {target} {version:?}\" {status} {len} \"{referer}\" \"{agent}\"")
    }
}

struct Output {
    path: PathBuf,
    file: File,
    dropped: Arc<AtomicU64>,
    has_failed: bool,
}

impl Output {
    fn write(&mut self, text: &[u8]) {
        let written = self.follow_rotation().and_then(|()| self.file.write_all(text));
        let had_failed = std::mem::replace(&mut self.has_failed, written.is_err());
        if let (Err(error), false) = (written, had_failed) {
            tracing::error!(path = ?self.path, %error, "cannot write the access log");
        }
        if let lines @ 1.. = self.dropped.swap(0, Ordering::Relaxed) {
            tracing::warn!(lines, "the access log could not keep up, and lines were dropped");
        }
    }

    /// Goes on in a new file if the old one has been moved away.
    fn follow_rotation(&mut self) -> io::Result<()> {
        if self.path != Path::new("-")
            && self.path.metadata().map(|named| named.ino()).ok() != Some(self.file.metadata()?.ino())
        {
            self.file = open(&self.path)?;
        }
        Ok(())
    }
}

fn open(path: &Path) -> io::Result<File> {
    if path == Path::new("-") {
        return Ok(io::stdout().as_fd().try_clone_to_owned()?.into());
    }
    File::options().append(true).create(true).open(path)
}
