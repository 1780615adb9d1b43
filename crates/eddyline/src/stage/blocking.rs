//! Stages whose jobs are closures, and the one that the whole process shares.

use std::fmt;
use std::sync::LazyLock;

use super::{Builder, Call, Reply, Stage, Stats, call, service};

/// A job of [`Closures`] whose threads have a state of type `S`.
pub struct Closure<S = ()> {
    run: Work<S>,
    bytes: usize,
}

/// Returns `false` if it skipped its work, since nobody wanted the reply.
type Work<S> = Box<dyn FnOnce(&mut S) -> bool + Send>;

crate::opaque_debug!(Closure<S>);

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
///
/// `S` is the state that each of its threads keeps, if it was made by [`closures_with`](Builder::closures_with).
pub struct Closures<S = ()>(Stage<Closure<S>>);

impl<S: 'static> Closures<S> {
    /// Submits `work` as [`Stage::call`] submits a job.
    pub fn run<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> Call<T> {
        self.run_holding(0, work)
    }

    /// Like [`run`](Self::run), for work that uses the state of the thread that runs it.
    pub fn run_with<T: Send + 'static>(&self, work: impl FnOnce(&mut S) -> T + Send + 'static) -> Call<T> {
        self.run_with_holding(0, work)
    }

    /// Like [`run`](Self::run), for work that owns `heap_bytes`, which count against the queue's limit.
    pub fn run_holding<T: Send + 'static>(
        &self,
        heap_bytes: usize,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Call<T> {
        self.run_with_holding(heap_bytes, |_| work())
    }

    /// Like [`run_with`](Self::run_with), for work that owns `heap_bytes`, which count against the queue's limit.
    pub fn run_with_holding<T: Send + 'static>(
        &self,
        heap_bytes: usize,
        work: impl FnOnce(&mut S) -> T + Send + 'static,
    ) -> Call<T> {
        let (reply, call) = call::pair();
        let run = Box::new(move |state: &mut S| {
            let is_wanted = !reply.is_unwanted();
            if is_wanted {
                reply.send(work(state));
            }
            is_wanted
        });
        self.0.enter(Closure { bytes: size_of_val(&*run) + heap_bytes, run }, Reply::detached(), call)
    }

    /// What the stage is doing now, and has done so far.
    pub fn stats(&self) -> Stats {
        self.0.stats()
    }
}

impl<S> Clone for Closures<S> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<S> fmt::Debug for Closures<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Closures").field(&self.0).finish()
    }
}

impl Builder<Closure> {
    /// Finishes a stage whose jobs are closures.
    pub fn closures(self) -> Closures {
        self.closures_with(|| ())
    }
}

impl<S: 'static> Builder<Closure<S>> {
    /// Finishes a stage whose jobs are closures that use a state, such as a database connection. Each thread makes its
    /// own before its first job and again after a panic, so the state need not be `Send`.
    ///
    /// ```
    /// use std::rc::Rc;
    ///
    /// struct Connection(Rc<str>, Vec<u32>); // Stands in for a database connection that is not `Send`.
    ///
    /// let database = eddyline::stage::service("database")
    ///     .threads(1..=1)
    ///     .closures_with(|| Connection("app.db".into(), Vec::new()));
    /// database.run_with(|connection| connection.1.push(7));
    /// let summary = database.run_with(|connection| format!("{}: {:?}", connection.0, connection.1));
    /// assert_eq!(summary.wait().unwrap(), "app.db: [7]"); // On a loop: `summary.await`.
    /// ```
    pub fn closures_with(self, new_state: impl Fn() -> S + Send + Sync + 'static) -> Closures<S> {
        Closures(self.weigh(|closure| closure.bytes).max_batch(1).handle_batches(
            || None,
            move |state, batch| {
                while let Some((closure, _)) = batch.next() {
                    // The state is made after the closure is taken, so that a panic there is reported to its caller.
                    let state = state.get_or_insert_with(&new_state);
                    batch.skipped += usize::from(!(closure.run)(state));
                }
            },
        ))
    }
}
