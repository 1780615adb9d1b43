//! The traits that users implement to take part in a pipeline.

use std::task::Poll;

use super::{Channel, Context, Event, Link, Payload, Sink, Tail};

/// One step of a pipeline. `Below` is a parameter, so that one handler can fit several links.
///
/// No call interrupts another on the same channel, except that a reply comes down through
/// [`write`](Self::write) during [`Context::fire`]. Messages and [`Event`]s go only as far as they are passed; the
/// other calls reach every handler.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot read the link `{Below}`",
    label = "the handler before this one passes up `{Below}`"
)]
#[allow(unused_variables, reason = "the defaults name their parameters for the documentation")]
pub trait Handler<Below: Link>: Sized + 'static {
    /// The link to the next handler.
    type Above: Link;

    /// A message came up.
    fn read(&mut self, message: Below::Read<'_>, context: &mut Context<'_, Below, Self>);

    /// A message came down. To refuse it, use [`Sink::refuse`].
    fn write(&mut self, message: <Self::Above as Link>::Write<'_>, below: &mut dyn Sink<Below>);

    /// Messages that a [`ChannelGroup`](crate::channel::ChannelGroup) has encoded came down, on their way past the
    /// codecs. Only a codec that sometimes must not send a message, as after its farewell, overrides it.
    fn write_encoded(&mut self, bytes: Payload<'_>, below: &mut dyn Sink<Below>) {
        below.write_encoded(bytes);
    }

    /// The buffer that the handler above may encode into, in place of a call to [`write`](Self::write). A handler that
    /// passes writes on unchanged gives `below.tail(size_hint)`, and one that gathers them gives its
    /// [`Outbox::tail`](super::Outbox::tail). By default there is none, which costs a copy.
    fn tail<'a>(&'a mut self, size_hint: usize, below: &'a mut dyn Sink<Below>) -> Option<Tail<'a>> {
        None
    }

    /// Whether a handler above that holds output should release more. Only one that holds output itself overrides it.
    fn has_room(&self, below: &dyn Sink<Below>) -> bool {
        below.has_room()
    }

    /// The channel opened, or this handler was added to it. Runs once, bottom first, before any other call.
    fn opened(&mut self, context: &mut Context<'_, Below, Self>) {}

    /// An event came up.
    fn event(&mut self, event: Event, context: &mut Context<'_, Below, Self>) {
        context.pass(self, event);
    }

    /// The channel's [waker](crate::channel::Control::waker) was used, perhaps for another handler; or a pause ended; or the peer
    /// ended its input. Runs top first.
    fn woken(&mut self, context: &mut Context<'_, Below, Self>) {}

    /// The time given to [`Context::set_timer`] has come.
    fn timer(&mut self, context: &mut Context<'_, Below, Self>) {}

    /// Write what you have gathered. Runs top first, in each turn in which the channel was active, and again after
    /// each send while a handler [holds](crate::channel::Control::hold) output.
    fn flush(&mut self, context: &mut Context<'_, Below, Self>) {}

    /// The output is ending, and everything above has been written and flushed. Write any farewell.
    ///
    /// Return `Pending` to be asked again at the next flush; [`Limits::stall_timeout`] bounds the wait.
    ///
    /// [`Limits::stall_timeout`]: crate::channel::Limits::stall_timeout
    fn close(&mut self, context: &mut Context<'_, Below, Self>) -> Poll<()> {
        Poll::Ready(())
    }

    /// The socket has closed, and [`error`](crate::channel::Control::error) says if it failed. Runs once, bottom first, as the last call.
    /// A handler that an edit removes is just dropped.
    fn closed(&mut self, context: &mut Context<'_, Below, Self>) {}
}

/// The top of a pipeline, for when a closure is not enough. Its calls mean the same as a [`Handler`]'s.
#[diagnostic::on_unimplemented(message = "`{Self}` cannot read the link `{L}`")]
#[allow(unused_variables, reason = "the defaults name their parameters for the documentation")]
pub trait Application<L: Link>: 'static {
    /// Whether it notices by itself that the input has ended in the middle of a message, as an HTTP server does. TLS
    /// then lets a peer hang up without a close_notify, as it does below a codec.
    const DETECTS_TRUNCATION: bool = false;

    /// A message came up.
    fn read(&mut self, message: L::Read<'_>, channel: &mut Channel<'_, L>);

    /// See [`Handler::opened`].
    fn opened(&mut self, channel: &mut Channel<'_, L>) {}

    /// An event came up. [`Channel::pass`] gives it its default effect.
    fn event(&mut self, event: Event, channel: &mut Channel<'_, L>) {
        channel.pass(event);
    }

    /// See [`Handler::woken`].
    fn woken(&mut self, channel: &mut Channel<'_, L>) {}

    /// The time given to [`Channel::set_timer`] has come.
    fn timer(&mut self, channel: &mut Channel<'_, L>) {}

    /// See [`Handler::flush`].
    fn flush(&mut self, channel: &mut Channel<'_, L>) {}

    /// See [`Handler::close`].
    fn close(&mut self, channel: &mut Channel<'_, L>) -> Poll<()> {
        Poll::Ready(())
    }

    /// See [`Handler::closed`].
    fn closed(&mut self, channel: &mut Channel<'_, L>) {}
}
