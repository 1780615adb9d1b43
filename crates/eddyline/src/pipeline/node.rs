//! The boxed chain behind a pipeline. Each hop is one indirect call.

use std::any::TypeId;
use std::task::{Poll, ready};

use super::context::FedInput;
use super::edit::{self, Edit, Edited, Place};
use super::unread::{Decoded, Offer};
use super::{Application, Channel, Context, Event, Handler, Link, Payload, Pipeline, Sink, Stream, Tail};
use crate::control::{Control, QueuedWrites, Trigger};
use crate::event_loop::{TimerKey, now_running, running};
use crate::time::OwnedTimer;

/// A handler and everything above it.
pub(crate) trait Node<L: Link> {
    /// Passes one message to the handler. The caller names itself as running again afterwards.
    fn read(&mut self, message: L::Read<'_>, below: &mut dyn Sink<L>, control: &Control);
    /// Passes bytes to a handler on a stream, one message at a time. It is compiled for each handler with its `read`
    /// inlined, so a batch of messages costs one indirect call here.
    fn decode(&mut self, offer: Offer<'_>, below: &mut dyn Sink<L>, control: &Control) -> Decoded {
        running::<Self, _>(|| {
            offer.one_at_a_time(control, |input| {
                if let Some(message) = L::carry_input(input) {
                    self.read(message, below, control);
                }
            })
        })
    }
    fn event(&mut self, event: Event, below: &mut dyn Sink<L>, control: &Control);
    fn visit(&mut self, visit: Visit, below: &mut dyn Sink<L>, control: &Control);
    fn close(&mut self, below: &mut dyn Sink<L>, control: &Control) -> Poll<()>;
    /// Writes bytes as if the application had.
    fn write(&mut self, bytes: &[u8], below: &mut dyn Sink<L>, control: &Control);
    /// Whether some handler has fed up bytes that are still unread.
    fn holds_input(&self) -> bool;
    /// Whether some handler, or the application itself, turns the stream into messages.
    fn is_framed(&self) -> bool;
    fn edit(self: Box<Self>, edit: Edit) -> Edited<L>;
}

/// A call that walks the whole chain.
#[derive(Clone, Copy)]
pub(crate) enum Visit {
    /// Open the handlers that are new.
    Open,
    /// Offer fed bytes again, oldest (highest) first.
    Resume,
    Wake,
    Timer(TimerKey),
    /// Write what handles have queued.
    DeliverQueued,
    Flush,
    /// Tell the application alone that its input is over.
    EndInput,
    Closed,
}

/// A pipeline with what it needs to be called.
pub(crate) struct Reader<'a, L: Link> {
    pub(crate) pipeline: &'a mut Pipeline<L>,
    pub(crate) below: &'a mut dyn Sink<L>,
    pub(crate) control: &'a Control,
}

/// What the chain keeps for each handler.
#[derive(Default)]
pub(super) struct HandlerState {
    pub(super) timer: Option<OwnedTimer>,
    is_open: bool,
    has_finished_output: bool,
    /// An application hears once that its input has ended, though a shutdown and the peer may both end it.
    has_heard_end: bool,
}

impl HandlerState {
    fn open(&mut self) -> bool {
        !std::mem::replace(&mut self.is_open, true)
    }

    fn take_timer(&mut self, key: TimerKey) -> bool {
        self.timer.take_if(|timer| timer.key() == key).is_some()
    }
}

/// The way down from above a handler: through it, and then what is below it.
pub(super) struct Through<'a, L: Link, H>(pub(super) &'a mut H, pub(super) &'a mut dyn Sink<L>);

impl<L: Link, H: Handler<L>> Sink<H::Above> for Through<'_, L, H> {
    #[inline]
    fn write(&mut self, message: <H::Above as Link>::Write<'_>) {
        self.0.write(message, self.1);
    }

    fn write_encoded(&mut self, bytes: Payload<'_>) {
        match H::Above::carry_bytes(bytes) {
            Ok(bytes) => self.write(bytes),
            Err(bytes) => self.0.write_encoded(bytes, self.1),
        }
    }

    fn control(&self) -> &Control {
        self.1.control()
    }

    fn has_room(&self) -> bool {
        self.0.has_room(self.1)
    }

    #[inline]
    fn tail(&mut self, size_hint: usize) -> Option<Tail<'_>> {
        self.0.tail(size_hint, self.1)
    }
}

pub(super) struct Middle<L: Link, H: Handler<L>> {
    handler: H,
    above: Pipeline<H::Above>,
    fed: Option<Box<dyn FedInput<H::Above>>>,
    state: HandlerState,
}

impl<L: Link, H: Handler<L>> Middle<L, H> {
    pub(super) fn new(handler: H, above: Pipeline<H::Above>, fed: Option<Box<dyn FedInput<H::Above>>>) -> Self {
        Self { handler, above, fed, state: HandlerState::default() }
    }

    #[inline]
    fn call<T>(
        &mut self,
        below: &mut dyn Sink<L>,
        control: &Control,
        method: impl FnOnce(&mut H, &mut Context<'_, L, H>) -> T,
    ) -> T {
        let Self { handler, above, fed, state } = self;
        running::<H, _>(|| method(handler, &mut Context { below, control, above, state, fed }))
    }
}

impl<L: Link, H: Handler<L>> Node<L> for Middle<L, H> {
    #[inline(always)]
    fn read(&mut self, message: L::Read<'_>, below: &mut dyn Sink<L>, control: &Control) {
        let Self { handler, above, fed, state } = self;
        now_running::<H>();
        handler.read(message, &mut Context { below, control, above, state, fed });
    }

    fn event(&mut self, event: Event, below: &mut dyn Sink<L>, control: &Control) {
        self.call(below, control, |handler, context| handler.event(event, context));
    }

    fn visit(&mut self, visit: Visit, below: &mut dyn Sink<L>, control: &Control) {
        match visit {
            Visit::Open if self.state.open() => self.call(below, control, H::opened),
            Visit::Timer(key) if self.state.take_timer(key) => return self.call(below, control, H::timer),
            Visit::Closed if self.state.is_open => self.call(below, control, H::closed),
            _ => {}
        }
        let through = &mut Through(&mut self.handler, below);
        self.above.0.visit(visit, through, control);
        match (visit, &mut self.fed) {
            (Visit::Resume, Some(fed)) => fed.offer(&[], Reader { pipeline: &mut self.above, below: through, control }),
            (Visit::Wake, _) if self.state.is_open => self.call(below, control, H::woken),
            (Visit::Flush, _) if self.state.is_open => self.call(below, control, H::flush),
            _ => {}
        }
    }

    fn close(&mut self, below: &mut dyn Sink<L>, control: &Control) -> Poll<()> {
        if !self.state.has_finished_output {
            ready!(self.above.0.close(&mut Through(&mut self.handler, below), control));
            if self.state.is_open {
                self.call(below, control, H::flush);
                ready!(self.call(below, control, H::close));
            }
            self.state.has_finished_output = true;
        }
        Poll::Ready(())
    }

    fn write(&mut self, bytes: &[u8], below: &mut dyn Sink<L>, control: &Control) {
        self.above.0.write(bytes, &mut Through(&mut self.handler, below), control);
    }

    fn holds_input(&self) -> bool {
        self.fed.as_ref().is_some_and(|fed| fed.holds_bytes()) || self.above.0.holds_input()
    }

    fn is_framed(&self) -> bool {
        TypeId::of::<H::Above>() != TypeId::of::<Stream>() || self.above.0.is_framed()
    }

    fn edit(mut self: Box<Self>, edit: Edit) -> Edited<L> {
        if let Some(fed) = &mut self.fed {
            fed.forget_scan();
        }
        let is_here = edit.handler == Some(TypeId::of::<H>());
        match edit.place {
            Place::Below if is_here => edit.apply(Pipeline(self)),
            Place::Instead if is_here => match edit.into_bridge::<H::Above, L>() {
                Ok(bridge) => {
                    let Self { above, fed, .. } = *self;
                    let above = match fed {
                        Some(fed) => fed.outlive(above),
                        None => above,
                    };
                    (bridge(above), Ok(()))
                }
                Err(error) => (Pipeline(self), Err(error)),
            },
            _ => {
                let (above, outcome) = if is_here { edit.apply(self.above) } else { self.above.0.edit(edit) };
                self.above = above;
                (Pipeline(self), outcome)
            }
        }
    }
}

pub(super) struct Last<L: Link, A> {
    application: A,
    queued: QueuedWrites<L>,
    state: HandlerState,
}

impl<L: Link, A: Application<L>> Last<L, A> {
    pub(super) fn new(application: A) -> Self {
        Self { application, queued: QueuedWrites::default(), state: HandlerState::default() }
    }

    #[inline]
    fn call<T>(
        &mut self,
        below: &mut dyn Sink<L>,
        control: &Control,
        method: impl FnOnce(&mut A, &mut Channel<'_, L>) -> T,
    ) -> T {
        running::<A, _>(|| {
            method(&mut self.application, &mut Channel::new(control, below, &mut self.queued, &mut self.state))
        })
    }
}

impl<L: Link, A: Application<L>> Node<L> for Last<L, A> {
    #[inline(always)]
    fn read(&mut self, message: L::Read<'_>, below: &mut dyn Sink<L>, control: &Control) {
        now_running::<A>();
        self.application.read(message, &mut Channel::new(control, below, &mut self.queued, &mut self.state));
    }

    fn event(&mut self, event: Event, below: &mut dyn Sink<L>, control: &Control) {
        if matches!(event, Event::EndOfInput) {
            if std::mem::replace(&mut self.state.has_heard_end, true) {
                return;
            }
            control.0.apply(Trigger::EndOfInput);
        }
        self.call(below, control, |application, channel| application.event(event, channel));
    }

    fn visit(&mut self, visit: Visit, below: &mut dyn Sink<L>, control: &Control) {
        match visit {
            Visit::Open if self.state.open() => self.call(below, control, A::opened),
            _ if !self.state.is_open => {}
            Visit::Wake => self.call(below, control, A::woken),
            Visit::Timer(key) if self.state.take_timer(key) => self.call(below, control, A::timer),
            Visit::DeliverQueued => self.queued.deliver(below, control),
            Visit::Flush => {
                self.queued.flush(below, control);
                self.call(below, control, A::flush);
            }
            Visit::EndInput => self.event(Event::EndOfInput, below, control),
            Visit::Closed => self.call(below, control, A::closed),
            Visit::Open | Visit::Resume | Visit::Timer(_) => {}
        }
    }

    fn close(&mut self, below: &mut dyn Sink<L>, control: &Control) -> Poll<()> {
        if !self.state.has_finished_output {
            self.queued.seal();
            self.visit(Visit::Flush, below, control);
            if self.state.is_open {
                ready!(self.call(below, control, A::close));
            }
            self.state.has_finished_output = true;
            control.0.apply(Trigger::ApplicationFinished);
        }
        Poll::Ready(())
    }

    fn write(&mut self, bytes: &[u8], below: &mut dyn Sink<L>, control: &Control) {
        if let Ok(message) = L::carry_bytes(bytes.into()) {
            Channel::new(control, below, &mut self.queued, &mut self.state).write(message);
        }
    }

    fn holds_input(&self) -> bool {
        false
    }

    fn is_framed(&self) -> bool {
        A::DETECTS_TRUNCATION
    }

    fn edit(self: Box<Self>, edit: Edit) -> Edited<L> {
        let is_here = edit.handler.is_none_or(|handler| handler == TypeId::of::<A>());
        match edit.place {
            Place::Below if is_here => edit.apply(Pipeline(self)),
            _ => (Pipeline(self), Err(edit::not_found(&edit))),
        }
    }
}
