//! The way from the log to standard error or a file. A thread writes it, so a slow terminal or a full pipe never
//! stalls a loop.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Condvar, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;
use std::{mem, thread};

use eddyline::sync::lock;

/// While this much waits, further lines are dropped and counted.
const MAX_WAITING_BYTES: usize = 1 << 20;
/// How long the program's end waits for a reader.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

static QUEUE: Mutex<Queue> = Mutex::new(Queue { text: Vec::new(), dropped_lines: 0, is_writing: false });
static CHANGED: Condvar = Condvar::new();
static FILE: OnceLock<PathBuf> = OnceLock::new();

struct Queue {
    text: Vec<u8>,
    dropped_lines: u64,
    is_writing: bool,
}

/// Takes one whole line in each write, which is how the subscriber gives them.
pub(crate) struct Writer;

impl Write for Writer {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let mut queue = queue();
        if queue.text.len() < MAX_WAITING_BYTES {
            queue.text.extend_from_slice(line);
            CHANGED.notify_all();
        } else {
            queue.dropped_lines += 1;
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Sends the log to a file whenever that can be written, and says whether it can be now.
pub(crate) fn write_to(path: PathBuf) -> io::Result<()> {
    append(FILE.get_or_init(|| path), b"")
}

/// The file is opened anew each time, so it can be rotated without telling the server.
fn append(path: &Path, text: &[u8]) -> io::Result<()> {
    File::options().create(true).append(true).open(path)?.write_all(text)
}

pub(crate) fn start() -> io::Result<()> {
    thread::Builder::new().name("eddyline-log".to_owned()).spawn(write_for_ever).map(drop)
}

/// Waits until the lines so far have been written.
pub(crate) fn flush() {
    drop(CHANGED.wait_timeout_while(queue(), FLUSH_TIMEOUT, |queue| queue.is_writing || !queue.text.is_empty()));
}

fn write_for_ever() {
    loop {
        let waiting = CHANGED.wait_while(queue(), |queue| queue.text.is_empty());
        let writing = Queue { text: Vec::new(), dropped_lines: 0, is_writing: true };
        let Queue { text, dropped_lines, .. } =
            mem::replace(&mut *waiting.unwrap_or_else(PoisonError::into_inner), writing);
        if dropped_lines > 0 {
            tracing::error!(lines = dropped_lines, "the log could not keep up, and lines were dropped");
        }
        if FILE.get().is_none_or(|path| append(path, &text).is_err()) {
            // There is nowhere else to say that this failed.
            _ = io::stderr().write_all(&text);
        }
        queue().is_writing = false;
        CHANGED.notify_all();
    }
}

fn queue() -> MutexGuard<'static, Queue> {
    lock(&QUEUE)
}
