//! Stages whose jobs are closures, and the one that the whole process shares.

use std::sync::LazyLock;

use super::{Builder, Call, Reply, Stage, Stats, call, service};

/// A job of [`Closures`].
pub struct Closure {
    /// Returns `false` if it skipped its work, since nobody wanted the reply.
    run: Box<dyn FnOnce() -> bool + Send>,
    bytes: usize,
}

crate::opaque_debug!(Closure);

/// Runs `work` on the service stage `blocking`, which has up to 512 threads. It runs even if the call is dropped.
/// It is refused, and that is logged, only while over a million others wait.
///
/// ```
/// let exists = eddyline::stage::spawn_blocking(|| std::path::Path::new("/").exists());
/// assert_eq!(exists.wait(), Ok(true)); // On a loop: `exists.await`.
/// ```
pub fn spawn_blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Call<T> {
    static BLOCKING: LazyLock<Closures> = LazyLock::new(|| service("blocking").threads(1..=512).closures());
    BLOCKING.run(work).never_withdrawn()
}

/// A stage that runs closures. Give each kind of slow work its own, so that none can hold up another.
#[derive(Clone, Debug)]
pub struct Closures(Stage<Closure>);

impl Closures {
    /// Submits `work` as [`Stage::call`] submits a job.
    pub fn run<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> Call<T> {
        self.run_holding(0, work)
    }

    /// Like [`run`](Self::run), for work that owns `heap_bytes`, which count against the queue's limit.
    pub fn run_holding<T: Send + 'static>(
        &self,
        heap_bytes: usize,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Call<T> {
        let (reply, call) = call::pair();
        let run = Box::new(move || {
            let is_wanted = !reply.is_unwanted();
            if is_wanted {
                reply.send(work());
            }
            is_wanted
        });
        self.0.enter(Closure { bytes: size_of_val(&*run) + heap_bytes, run }, Reply::nowhere(), call)
    }

    /// What the stage is doing now, and has done so far.
    pub fn stats(&self) -> Stats {
        self.0.stats()
    }
}

impl Builder<Closure> {
    /// Finishes a stage whose jobs are closures.
    pub fn closures(self) -> Closures {
        Closures(self.weigh(|closure| closure.bytes).max_batch(1).handle_batches(
            || (),
            |(), batch| {
                while let Some((closure, _)) = batch.next() {
                    batch.skipped += usize::from(!(closure.run)());
                }
            },
        ))
    }
}
