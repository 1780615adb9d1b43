//! Channels that have no socket, because a protocol on another channel carries their bytes.

use std::future::poll_fn;
use std::rc::Rc;

use bytes::Bytes;
use eddyline_driver::Outcome;

use super::{Setup, Transport};
use crate::Error;
use crate::control::{Backpressure, Carrier, Control, Facts, OutputState};
use crate::event_loop::{Core, Source};
use crate::pipeline::Pipeline;

/// A channel inside another, such as a WebSocket on one stream of an HTTP/2 connection. Its pipeline runs as on any
/// accepted channel, while the holder of this value plays the socket.
///
/// Use it from a task, not from the child's own handlers. Dropping it resets the child, unless that has closed.
///
/// ```
/// use eddyline::{Error, Pipeline, channel::Control, codec::Lines, net::ChildChannel};
///
/// async fn shout(parent: &Control) -> Result<(), Error> {
///     let pipeline = Pipeline::new().then(Lines::new()).handle(|line, channel| channel.write(line.to_uppercase()));
///     let child = ChildChannel::open(parent, pipeline);
///     child.give_input("hello\n".into()).await;
///     assert_eq!(child.take_output().await?, Some("HELLO\n".into()));
///     Ok(())
/// }
/// ```
pub struct ChildChannel(Rc<Transport>);

crate::opaque_debug!(ChildChannel);

impl ChildChannel {
    /// Opens a channel with the addresses, the limits and the budgets of `parent`.
    pub fn open(parent: &Control, pipeline: Pipeline) -> Self {
        let (limits, input_budget) = (Rc::new(parent.limits()), parent.input_budget().clone());
        let backpressure = Backpressure::PauseReading;
        let setup = Setup { pipeline, peer: parent.peer_address(), limits, input_budget, backpressure };
        let child = Self::carried_by(Carrier::Parent(parent.clone()), &parent.0.core, setup);
        parent.output_budget().inspect(|budget| child.control().set_output_budget(budget));
        child
    }

    pub(crate) fn carried_by(carrier: Carrier, core: &Rc<Core>, setup: Setup) -> Self {
        let transport = core.sources.insert(|token| Transport::new(core, token, setup));
        transport.control.0.set_carrier(carrier);
        Self(transport)
    }

    /// The child's controls.
    pub fn control(&self) -> &Control {
        &self.0.control
    }

    /// Waits until the child reads, as a peer would for TCP's window, and then gives it `bytes`.
    pub async fn give_input(&self, bytes: Bytes) {
        let control = self.control();
        control.0.wait_until(|| !control.0.facts.any(Facts::SOCKET_UNREAD) || control.is_closed()).await;
        if !bytes.is_empty() {
            self.report(Outcome::Received(bytes.into()));
        }
    }

    /// Tells the child that its peer will send no more.
    pub fn end_input(&self) {
        self.report(Outcome::EndOfInput);
    }

    /// Waits for the child's next output, or gives `None` once it has ended that in good order. It is safe to cancel.
    ///
    /// # Errors
    /// If the child was aborted.
    pub async fn take_output(&self) -> Result<Option<Bytes>, Error> {
        let (control, inner) = (self.control(), &self.0.inner);
        control.0.wait_until(|| control.0.output().is_over() || inner.borrow().wire.has_gathered()).await;
        match control.0.output() {
            OutputState::Finished => Ok(None),
            OutputState::Aborted => Err(control.reason_closed()),
            _ => Ok(Some(poll_fn(|context| inner.borrow_mut().wire.poll_take(context)).await?)),
        }
    }

    fn report(&self, outcome: Outcome) {
        if !self.control().is_closed() {
            self.0.complete(&self.control().0.core, outcome);
        }
    }
}

impl Drop for ChildChannel {
    fn drop(&mut self) {
        self.report(Outcome::Failed(std::io::ErrorKind::ConnectionReset.into()));
    }
}
