//! How a server gets a pipeline for each connection.

use std::sync::Arc;

use crate::Pipeline;

/// Makes a pipeline for each connection of one loop. It stays on that loop, so it need not be `Send`.
pub type Pipelines = Box<dyn FnMut() -> Pipeline>;

/// What a [`Server`](super::Server) speaks. Any `Fn() -> Pipeline` that threads can share is one.
pub trait Protocol: Send + Sync + 'static {
    /// Called once on each loop, before its first connection.
    fn on_loop(self: Arc<Self>) -> Pipelines;
}

impl<F: Fn() -> Pipeline + Send + Sync + 'static> Protocol for F {
    fn on_loop(self: Arc<Self>) -> Pipelines {
        Box::new(move || self())
    }
}

/// A protocol with state that the connections of one loop share, with no lock.
///
/// ```
/// # use std::{cell::Cell, rc::Rc};
/// # use eddyline::{Pipeline, codec::Lines, net::per_loop};
/// let count_lines = per_loop(|| {
///     let count = Rc::new(Cell::new(0));
///     move || {
///         let count = count.clone();
///         Pipeline::new().then(Lines::new()).handle(move |_, channel| {
///             count.set(count.get() + 1);
///             channel.write(count.get().to_string());
///         })
///     }
/// });
/// ```
pub fn per_loop<P: FnMut() -> Pipeline + 'static>(set_up: impl Fn() -> P + Send + Sync + 'static) -> impl Protocol {
    struct PerLoop<F>(F);

    impl<P: FnMut() -> Pipeline + 'static, F: Fn() -> P + Send + Sync + 'static> Protocol for PerLoop<F> {
        fn on_loop(self: Arc<Self>) -> Pipelines {
            Box::new(self.0())
        }
    }

    PerLoop(set_up)
}
