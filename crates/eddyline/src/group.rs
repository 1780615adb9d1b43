//! Several loops, each on a thread of its own, and ways to choose among them.

use std::fmt::Debug;
use std::num::NonZeroUsize;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError, mpsc};
use std::{env, io, thread};

use crate::Error;
use crate::error::panic_message;
use crate::event_loop::{self, EventLoop, LoopHandle, LoopOptions};
use crate::sync::lock;

/// The number of loops that a server uses unless told otherwise: `EDDYLINE_LOOPS`, or else the CPUs available.
pub(crate) fn default_size() -> io::Result<usize> {
    let Some(setting) = env::var_os("EDDYLINE_LOOPS").filter(|setting| !setting.is_empty()) else {
        return Ok(thread::available_parallelism().map_or(1, NonZeroUsize::get));
    };
    setting.to_str().and_then(|text| text.trim().parse().ok()).map(NonZeroUsize::get).ok_or_else(|| {
        let message = format!("EDDYLINE_LOOPS is {setting:?}, but must be a whole number from 1 up");
        io::Error::new(io::ErrorKind::InvalidInput, message)
    })
}

/// A fixed number of loops. Each thread starts when its loop is first asked for.
///
/// Clones share the loops. Dropping the last clone stops them and waits for their threads.
#[derive(Clone, Debug)]
pub struct Group(Arc<Members>);

/// A group's settings.
#[derive(Clone, Debug)]
pub struct GroupOptions {
    /// Threads are named this, a dash and their index. `eddyline` by default.
    pub name: String,
    /// Whether loop *n* is tied to the *n*th CPU that the process may use. Off by default.
    pub pin_to_cpus: bool,
    /// Picks the loop for each new connection. [`RoundRobin`] by default.
    pub chooser: Arc<dyn Chooser>,
    /// The settings of each loop.
    pub loops: LoopOptions,
}

impl Default for GroupOptions {
    fn default() -> Self {
        let chooser = Arc::new(RoundRobin::default());
        Self { name: "eddyline".to_owned(), pin_to_cpus: false, chooser, loops: LoopOptions::default() }
    }
}

#[derive(Debug)]
struct Members {
    members: Box<[Member]>,
    options: GroupOptions,
}

#[derive(Debug, Default)]
struct Member {
    handle: OnceLock<LoopHandle>,
    thread: Mutex<Option<thread::JoinHandle<()>>>,
    /// Connections that were dealt to the loop and have not reached it yet.
    in_transit: Arc<AtomicUsize>,
    failure: FailureSlot,
}

/// Holds the error or panic that ended a loop. It is filled before the loop drops its tasks.
pub(crate) type FailureSlot = Arc<OnceLock<Error>>;

impl Group {
    /// A group of `size` loops with the default options.
    ///
    /// # Panics
    /// If `size` is 0.
    pub fn new(size: usize) -> Self {
        Self::with_options(size, GroupOptions::default())
    }

    /// A group of `size` loops.
    ///
    /// # Panics
    /// If `size` is 0.
    pub fn with_options(size: usize, options: GroupOptions) -> Self {
        assert!(size > 0, "a group needs at least one loop");
        Self(Arc::new(Members { members: (0..size).map(|_| Member::default()).collect(), options }))
    }

    /// How many loops the group has, started or not.
    pub fn size(&self) -> usize {
        self.0.members.len()
    }

    /// The loop at `index`, which wraps around. Starts it if need be.
    pub fn get(&self, index: usize) -> io::Result<LoopHandle> {
        let index = index % self.size();
        let member = &self.0.members[index];
        if member.handle.get().is_none() {
            let mut thread = lock(&member.thread);
            if thread.is_none() {
                let (handle, started) = start(index, &self.0.options, member.failure.clone())?;
                member.handle.get_or_init(|| handle);
                *thread = Some(started);
            }
        }
        Ok(member.handle.wait().clone())
    }

    /// The loop that the chooser picks. Starts it if need be.
    pub fn choose(&self) -> io::Result<LoopHandle> {
        self.get(self.choose_index())
    }

    /// The loops that have started.
    pub fn started(&self) -> impl Iterator<Item = &LoopHandle> {
        self.0.members.iter().filter_map(|member| member.handle.get())
    }

    /// How many connections the loop at `index` has, counting those on their way to it.
    pub fn connections(&self, index: usize) -> usize {
        let member = &self.0.members[index % self.size()];
        let in_transit = member.in_transit.load(Ordering::Acquire);
        in_transit + member.handle.get().map_or(0, |handle| handle.stats().open_channels() as usize)
    }

    pub(crate) fn choose_index(&self) -> usize {
        self.0.options.chooser.choose(self) % self.size()
    }

    pub(crate) fn failure_slot(&self, index: usize) -> FailureSlot {
        self.0.members[index % self.size()].failure.clone()
    }

    /// Counts a connection against the loop at `index` until the guard is dropped.
    pub(crate) fn expect_connection(&self, index: usize) -> Counted {
        Counted::new(&self.0.members[index].in_transit).0
    }
}

fn start(
    index: usize,
    options: &GroupOptions,
    failure: FailureSlot,
) -> io::Result<(LoopHandle, thread::JoinHandle<()>)> {
    let (report, outcome) = mpsc::channel();
    let (pin, loop_options) = (options.pin_to_cpus, options.loops.clone());
    let thread = thread::Builder::new().name(format!("{}-{index}", options.name)).spawn(move || {
        // The driver is made here because an io_uring belongs to the thread that made it.
        let pinned = if pin { eddyline_driver::sys::thread::pin_thread(index) } else { Ok(()) };
        match pinned.and_then(|()| EventLoop::with_options(&loop_options)) {
            Err(error) => _ = report.send(Err(error)),
            Ok(event_loop) => {
                let _until_stopped = event_loop.enter(event_loop::keep_alive);
                _ = report.send(Ok(event_loop.handle()));
                if let Err(error) = catch_failure(|| event_loop.run()) {
                    tracing::error!(%error, "a loop has failed");
                    _ = failure.set(error);
                }
            }
        }
    })?;
    Ok((outcome.recv().map_err(io::Error::other)??, thread))
}

/// Runs a loop, and gives a panic that escapes it as an error like any other.
pub(crate) fn catch_failure(run: impl FnOnce() -> io::Result<()>) -> Result<(), Error> {
    Ok(catch_unwind(AssertUnwindSafe(run)).map_err(|panic| Error::Panicked(panic_message(&*panic)))??)
}

impl Drop for Members {
    fn drop(&mut self) {
        self.members.iter().filter_map(|member| member.handle.get()).for_each(LoopHandle::stop);
        for member in &mut self.members {
            let started = member.thread.get_mut().unwrap_or_else(PoisonError::into_inner).take();
            // The last clone may be dropped on one of the group's own threads, which cannot wait for itself.
            if let Some(started) = started.filter(|started| started.thread().id() != thread::current().id()) {
                _ = started.join();
            }
        }
    }
}

/// One unit of a shared count, given back when dropped.
#[derive(Debug)]
pub(crate) struct Counted(Arc<AtomicUsize>);

impl Counted {
    /// Returns the guard and the count before it.
    pub(crate) fn new(count: &Arc<AtomicUsize>) -> (Self, usize) {
        (Self(count.clone()), count.fetch_add(1, Ordering::AcqRel))
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::AcqRel);
    }
}

/// Picks one of a group's loops.
pub trait Chooser: Debug + Send + Sync {
    /// The index of a loop. It wraps around at the group's size.
    fn choose(&self, group: &Group) -> usize;
}

/// Takes the loops in turn.
#[derive(Debug, Default)]
pub struct RoundRobin(AtomicUsize);

impl Chooser for RoundRobin {
    fn choose(&self, group: &Group) -> usize {
        let (turn, size) = (self.0.fetch_add(1, Ordering::Relaxed), group.size());
        if size.is_power_of_two() { turn & (size - 1) } else { turn % size }
    }
}

/// Takes the loop with the fewest connections.
#[derive(Clone, Copy, Debug)]
pub struct FewestConnections;

impl Chooser for FewestConnections {
    fn choose(&self, group: &Group) -> usize {
        (0..group.size()).min_by_key(|&index| group.connections(index)).unwrap_or(0)
    }
}
