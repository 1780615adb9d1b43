//! Why a function that a script has called fails.

pub(super) type Result<T = ()> = std::result::Result<T, Fault>;

/// The error that Lua itself raises when an allocation fails.
pub(super) const NOT_ENOUGH_MEMORY: &str = "not enough memory";

#[derive(Debug)]
pub(super) enum Fault {
    /// Lua code has failed, and its error is on top of the stack.
    Raised,
    OutOfMemory,
    /// It is raised as a string, after the caller's position.
    Message(Box<str>),
    /// What is wrong with the argument at a position.
    Argument(u16, Box<str>),
    /// An error reply, which starts with its code. As in Redis, it is raised as a table with the field `err`.
    Reply(Box<str>),
}

impl Fault {
    #[cold]
    pub(super) fn message(text: impl Into<Box<str>>) -> Self {
        Self::Message(text.into())
    }

    #[cold]
    pub(super) fn argument(position: usize, problem: impl Into<Box<str>>) -> Self {
        Self::Argument(position as u16, problem.into())
    }

    #[cold]
    pub(super) fn reply(text: impl Into<Box<str>>) -> Self {
        Self::Reply(text.into())
    }
}
