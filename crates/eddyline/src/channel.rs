//! One connection, as its pipeline and the rest of the program see it.
//!
//! | Type | Who has it | What it does |
//! |---|---|---|
//! | [`Channel`] | The application, during a call | Writes at once, and may borrow |
//! | [`Handle`] | Timers, tasks and other channels on the same loop | Queues owned messages |
//! | [`Control`] | Anyone on the loop; the first two deref to it | Pauses, closes, edits, and tells how things stand |
//! | [`RemoteHandle`] | Other threads | Queues owned messages |
//! | [`RemoteControl`] | Other threads; a remote handle derefs to it | Closes, awaits the close, and runs code on the loop |
//! | [`ChannelGroup`] | Any thread | Writes to many channels at once, or finds one by key |
//!
//! Nobody has to flush: what is written in a turn leaves in one send at the end of it.

pub use crate::broadcast::{ChannelGroup, GroupError, Member};
pub use crate::control::{
    Backpressure, Budget, ChannelId, Claim, Control, Handle, Held, InputState, KeepReading, Limits, LookAhead,
    OutputBudget, OutputState, OverBudget, Pause, RemoteControl, RemoteHandle, Reservation, WriteError,
};
pub use crate::pipeline::channel::Channel;
