//! Making a tokio runtime current on a loop's thread.

use std::cell::Cell;
use std::sync::{Arc, LazyLock};

use eddyline::net::{Pipelines, Protocol};
use tokio::runtime::{Builder, Handle, Runtime};

/// Lets the handlers of `protocol` use tokio's clients, timers and `spawn`.
///
/// # Panics
/// If no runtime is current and one cannot be started.
pub fn with_tokio(protocol: impl Protocol) -> impl Protocol {
    struct WithTokio<P>(Reactor, Arc<P>);

    impl<P: Protocol> Protocol for WithTokio<P> {
        fn on_loop(self: Arc<Self>) -> Pipelines {
            self.0.make_current();
            self.1.clone().on_loop()
        }
    }

    WithTokio(Reactor::find(), Arc::new(protocol))
}

/// The runtime that drives tokio's resources for the loops.
#[derive(Clone, Debug)]
pub(crate) struct Reactor(Handle);

impl Reactor {
    pub(crate) fn find() -> Self {
        static BACKGROUND: LazyLock<Runtime> = LazyLock::new(|| {
            let runtime = Builder::new_multi_thread().thread_name("eddyline-tokio").enable_all().build();
            runtime.expect("cannot start a tokio runtime")
        });
        Self(Handle::try_current().unwrap_or_else(|_| BACKGROUND.handle().clone()))
    }

    /// For the rest of the thread's life, since any later callback, task or destructor may need it.
    #[inline]
    pub(crate) fn make_current(&self) {
        thread_local! {
            static IS_CURRENT: Cell<bool> = const { Cell::new(false) };
        }
        if !IS_CURRENT.get() && Handle::try_current().is_err() {
            std::mem::forget(self.0.enter());
            IS_CURRENT.set(true);
        }
    }
}
