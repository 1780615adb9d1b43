//! Putting a pipeline together.

use super::edit::Bridge;
use super::node::{Last, Middle, Node};
use super::{Application, Channel, Handler, Link, Stream};

/// Everything from the link `L` up to the application.
#[must_use = "a pipeline does nothing until it is given to a channel"]
pub struct Pipeline<L: Link = Stream>(pub(crate) Box<dyn Node<L>>);

crate::opaque_debug!(Pipeline<L: Link>);

impl Pipeline {
    /// Starts a pipeline at the socket.
    #[allow(clippy::new_ret_no_self, reason = "a pipeline is not whole until it has its application")]
    pub fn new() -> Builder<Stream> {
        Self::on_link()
    }

    /// Starts a pipeline at the link `L`, for [`switch`](crate::channel::Control::switch) to put above other handlers.
    pub fn on_link<L: Link>() -> Builder<L, L> {
        Builder(Box::new(|pipeline| pipeline))
    }
}

impl<L: Link> Pipeline<L> {
    /// Puts `handler` under the pipeline, as one does with TLS for a protocol that was built without it.
    pub fn on<Below: Link>(self, handler: impl Handler<Below, Above = L>) -> Pipeline<Below> {
        Pipeline(Box::new(Middle::new(handler, self, None)))
    }
}

/// Handlers that lead from the link `Bottom` to the link `Top`, and still lack their application.
#[must_use = "finish the pipeline with `handle`, `finish` or `spawn`"]
pub struct Builder<Top: Link, Bottom: Link = Stream>(Bridge<Top, Bottom>);

crate::opaque_debug!(Builder<Top: Link, Bottom: Link>);

impl<Top: Link, Bottom: Link> Builder<Top, Bottom> {
    /// Adds the next handler.
    pub fn then<H: Handler<Top>>(self, handler: H) -> Builder<H::Above, Bottom> {
        Builder(Box::new(|above| self.0(above.on(handler))))
    }

    /// Ends the pipeline with a closure that gets each message.
    // The bound must be `FnMut` itself: behind a trait of ours, closures would need annotations.
    pub fn handle(self, read: impl FnMut(Top::Read<'_>, &mut Channel<'_, Top>) + 'static) -> Pipeline<Bottom> {
        self.finish(Closure(read))
    }

    /// Ends the pipeline with an [`Application`].
    pub fn finish(self, application: impl Application<Top>) -> Pipeline<Bottom> {
        self.0(Pipeline(Box::new(Last::new(application))))
    }
}

struct Closure<F>(F);

impl<L: Link, F: FnMut(L::Read<'_>, &mut Channel<'_, L>) + 'static> Application<L> for Closure<F> {
    #[inline]
    fn read(&mut self, message: L::Read<'_>, channel: &mut Channel<'_, L>) {
        self.0(message, channel);
    }
}
