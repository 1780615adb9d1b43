//! Changing a pipeline while it runs.
//!
//! An edit is queued, which stops the decoding at once, and is made when the stack has unwound. Its links are only
//! known to meet then, so its change travels as `Any`.

use std::any::{Any, TypeId, type_name};

use super::{Handler, Link, Pipeline, Stream};
use crate::Error;
use crate::control::Control;

/// Puts handlers under a pipeline, or trades it for another.
pub(super) type Bridge<Above, Below> = Box<dyn FnOnce(Pipeline<Above>) -> Pipeline<Below>>;

/// The pipeline, which is unchanged if the edit failed.
pub(crate) type Edited<L> = (Pipeline<L>, Result<(), Error>);

pub(crate) struct Edit {
    pub(super) place: Place,
    /// `None` is the application, whatever its type.
    pub(super) handler: Option<TypeId>,
    name: &'static str,
    /// A [`Bridge`]; or none, to join the handler's neighbours directly.
    bridge: Option<Box<dyn Any>>,
}

/// Which part of the chain the bridge is given.
#[derive(Clone, Copy)]
pub(super) enum Place {
    /// All of it.
    Bottom,
    /// The handler and what is above it.
    Below,
    /// What is above the handler.
    Above,
    /// What is above the handler, which is dropped.
    Instead,
}

impl Edit {
    fn new<H: 'static, Above: Link, Below: Link>(
        place: Place,
        bridge: impl FnOnce(Pipeline<Above>) -> Pipeline<Below> + 'static,
    ) -> Self {
        let bridge: Bridge<Above, Below> = Box::new(bridge);
        Self { place, handler: Some(TypeId::of::<H>()), name: type_name::<H>(), bridge: Some(Box::new(bridge)) }
    }

    /// Takes the next edit that waits on a channel.
    pub(crate) fn next(control: &Control) -> Option<Box<Self>> {
        control.next_edit()?.downcast().ok()
    }

    pub(crate) fn make(self, pipeline: Pipeline) -> Edited<Stream> {
        if matches!(self.place, Place::Bottom) { self.apply(pipeline) } else { pipeline.0.edit(self) }
    }

    pub(super) fn apply<L: Link>(self, pipeline: Pipeline<L>) -> Edited<L> {
        match self.into_bridge::<L, L>() {
            Ok(bridge) => (bridge(pipeline), Ok(())),
            Err(error) => (pipeline, Err(error)),
        }
    }

    pub(super) fn into_bridge<Above: Link, Below: Link>(self) -> Result<Bridge<Above, Below>, Error> {
        let join = || Box::new(Box::new(|pipeline| pipeline) as Bridge<Below, Below>) as Box<dyn Any>;
        self.bridge.unwrap_or_else(join).downcast().map(|bridge| *bridge).map_err(|_| {
            let (name, below, above) = (self.name, type_name::<Below>(), type_name::<Above>());
            Error::Edit(format!("the change at `{name}` must lead from the link `{below}` to `{above}`").into())
        })
    }
}

pub(super) fn not_found(edit: &Edit) -> Error {
    Error::Edit(format!("it has no handler `{}`", edit.name).into())
}

/// Edits. Each governs the very next byte, while what was written before it leaves by the old path. A handler is named
/// by its type, and the lowest of that type is meant. An edit that does not fit closes the channel with
/// [`Error::Edit`].
impl Control {
    /// Puts `handler` next to the socket, as STARTTLS does.
    pub fn insert_first(&self, handler: impl Handler<Stream, Above = Stream>) {
        self.edit(Edit::new::<Stream, _, _>(Place::Bottom, |above| above.on(handler)));
    }

    /// Puts `handler` just below the handler or application `H`, on the link `L`.
    pub fn insert_below<H: 'static, L: Link>(&self, handler: impl Handler<L, Above = L>) {
        self.edit(Edit::new::<H, _, _>(Place::Below, |above| above.on(handler)));
    }

    /// Puts `handler` just above `H`, on the link `L`.
    pub fn insert_above<H: 'static, L: Link>(&self, handler: impl Handler<L, Above = L>) {
        self.edit(Edit::new::<H, _, _>(Place::Above, |above| above.on(handler)));
    }

    /// Takes out `H`, which must have the same link on both sides. Bytes that it had fed up are still read first.
    pub fn remove<H: 'static>(&self) {
        let handler = Some(TypeId::of::<H>());
        self.edit(Edit { place: Place::Instead, handler, name: type_name::<H>(), bridge: None });
    }

    /// Puts `handler`, which reads the link `L`, in the place of `H`.
    pub fn replace<H: 'static, L: Link>(&self, handler: impl Handler<L>) {
        self.edit(Edit::new::<H, _, _>(Place::Instead, |above| above.on(handler)));
    }

    /// Replaces the handler or application `H`, and all above it: an upgrade, or a protocol that was just recognised.
    /// Handles to the former application then report that it has closed.
    pub fn switch<H: 'static>(&self, successor: Pipeline<impl Link>) {
        self.edit(Edit::new::<H, _, _>(Place::Below, trade_for(successor)));
    }

    /// Replaces the application, even one that is a closure and so has no name.
    pub fn switch_application(&self, successor: Pipeline<impl Link>) {
        let edit = Edit::new::<(), _, _>(Place::Below, trade_for(successor));
        self.edit(Edit { handler: None, name: "the application", ..edit });
    }

    fn edit(&self, edit: Edit) {
        self.queue_edit(Box::new(edit));
    }
}

fn trade_for<L: Link>(successor: Pipeline<L>) -> impl FnOnce(Pipeline<L>) -> Pipeline<L> {
    |_former| successor
}
