//! The way from the loops to the log's file.
//!
//! A stage writes the lines, so a slow disk or a full pipe never stalls a loop. Every line is either written or counted,
//! and the count goes to the program's own log.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::{Duration, Instant};
use std::{mem, thread};

use eddyline::stage::{self, Stage};
use eddyline::sync::lock;
use eddyline::while_doing;
use rustix::fs::{Access, access};

/// While this much waits, further lines are dropped.
static MAX_WAITING_BYTES: LazyLock<usize> = LazyLock::new(|| (eddyline::memory::limit() / 32).min(64 << 20) as usize);
/// The writer lets lines gather for this long, so that a busy server does not wake it for each one.
const GATHER_TIME: Duration = Duration::from_millis(5);
/// While lines go on being lost, they are reported this often.
const REPORT_PERIOD: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub(crate) struct LogFile(Arc<Shared>);

struct Shared {
    path: PathBuf,
    waiting: Arc<Mutex<Waiting>>,
    output: Arc<Mutex<Output>>,
    /// Each job writes all that waits.
    writer: Stage<()>,
}

#[derive(Default)]
struct Waiting {
    text: Vec<u8>,
    dropped_lines: usize,
    has_job: bool,
}

#[derive(Default)]
struct Output {
    file: Option<File>,
    /// A write failed in the middle of a line.
    is_line_open: bool,
    has_failed_to_reopen: bool,
    unreported: Option<Loss>,
    reported_at: Option<Instant>,
}

struct Loss {
    lines: usize,
    cause: String,
}

impl LogFile {
    /// The path that stands for the standard output.
    pub(crate) const STANDARD_OUTPUT: &str = "-";

    /// Checks that the file could be written, and leaves it to [`open`](Self::open) to create it.
    pub(crate) fn new(path: PathBuf) -> io::Result<Self> {
        check_writable(&path).map_err(|error| while_doing(format_args!("log to {path:?}"), error))?;
        let (waiting, output) = <(Arc<Mutex<Waiting>>, Arc<Mutex<Output>>)>::default();
        let state = (path.clone(), waiting.clone(), output.clone());
        let writer = stage::service("access-log").threads(1..=1).handle(move |()| {
            let (path, waiting, output) = &state;
            thread::sleep(GATHER_TIME);
            let batch = mem::take(&mut *lock(waiting));
            lock(output).write(path, &batch);
        });
        Ok(Self(Arc::new(Shared { path, waiting, output, writer })))
    }

    /// Opens the file, with blocking calls. Do it once, before the first line.
    pub(crate) fn open(&self) -> io::Result<()> {
        LazyLock::force(&MAX_WAITING_BYTES);
        let path = &self.0.path;
        lock(&self.0.output).file =
            Some(open(path).map_err(|error| while_doing(format_args!("log to {path:?}"), error))?);
        Ok(())
    }

    pub(crate) fn is_same_as(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// Lets go of a file that has been moved away. The next line would do that too.
    pub(crate) fn reopen(&self) {
        self.append(b"");
    }

    pub(super) fn append(&self, line: &[u8]) {
        let mut waiting = lock(&self.0.waiting);
        if waiting.text.len() < *MAX_WAITING_BYTES {
            waiting.text.extend_from_slice(line);
        } else {
            waiting.dropped_lines += usize::from(!line.is_empty());
        }
        if !mem::replace(&mut waiting.has_job, true) {
            drop(waiting);
            // The queue holds this one job at most, so it is never refused.
            _ = self.0.writer.submit(());
        }
    }
}

impl Output {
    fn write(&mut self, path: &Path, batch: &Waiting) {
        self.follow_rotation(path);
        let mut rest = batch.text.as_slice();
        let written = self.write_lines(&mut rest);
        let is_losing = written.is_err() || batch.dropped_lines > 0;
        if is_losing {
            let earlier = self.unreported.take().map_or(0, |loss| loss.lines);
            let lines = earlier + batch.dropped_lines + rest.iter().filter(|&&byte| byte == b'\n').count();
            let cause = written.err().map_or_else(|| "writing cannot keep up".into(), |error| error.to_string());
            self.unreported = Some(Loss { lines, cause });
        }
        if !is_losing || self.reported_at.is_none_or(|time| time.elapsed() >= REPORT_PERIOD) {
            self.report_loss();
        }
    }

    /// After an error, `rest` is what was not written.
    fn write_lines(&mut self, rest: &mut &[u8]) -> io::Result<()> {
        let file = self.file.as_mut().ok_or(io::ErrorKind::NotConnected)?;
        if self.is_line_open && !rest.is_empty() {
            file.write_all(b"\n")?;
            self.is_line_open = false;
        }
        while !rest.is_empty() {
            match file.write(rest) {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(len) => (self.is_line_open, *rest) = (rest[len - 1] != b'\n', &rest[len..]),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Goes on in a new file if the old one has been moved away. While no new one can be made, the old one is used.
    fn follow_rotation(&mut self, path: &Path) {
        let identity = |metadata: io::Result<std::fs::Metadata>| metadata.ok().map(|it| (it.dev(), it.ino()));
        let current = self.file.as_ref().and_then(|file| identity(file.metadata()));
        if path == Path::new(LogFile::STANDARD_OUTPUT) || identity(path.metadata()) == current {
            return;
        }
        match open(path) {
            Ok(file) => (self.file, self.is_line_open, self.has_failed_to_reopen) = (Some(file), false, false),
            Err(error) if !mem::replace(&mut self.has_failed_to_reopen, true) => {
                tracing::error!(?path, %error, "cannot reopen the access log; its lines go on to the former file");
            }
            Err(_) => {}
        }
    }

    fn report_loss(&mut self) {
        if let Some(Loss { lines, cause }) = self.unreported.take() {
            tracing::error!(lines, cause, "lines of the access log were lost");
            self.reported_at = Some(Instant::now());
        }
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        // This may be a loop, and the writer may be stuck with the lock. A last job reports what it loses by itself.
        if let Ok(mut output) = self.output.try_lock() {
            output.report_loss();
        }
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        self.report_loss();
    }
}

fn open(path: &Path) -> io::Result<File> {
    if path == Path::new(LogFile::STANDARD_OUTPUT) {
        return Ok(io::stdout().as_fd().try_clone_to_owned()?.into());
    }
    File::options().append(true).create(true).open(path)
}

fn check_writable(path: &Path) -> io::Result<()> {
    match path.metadata() {
        _ if path == Path::new(LogFile::STANDARD_OUTPUT) => Ok(()),
        Ok(metadata) if metadata.is_dir() => Err(io::ErrorKind::IsADirectory.into()),
        Ok(_) => Ok(access(path, Access::WRITE_OK)?),
        Err(_) => Ok(access(path.with_file_name("."), Access::WRITE_OK)?),
    }
}
