//! What a peer can get wrong, and how much it may send.

/// Bytes that are not RESP, or are more than [`Limits`] allow. The stream cannot be read past them.
///
/// The texts are those of Redis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ProtocolError {
    /// An array's length is not a number, or is too large.
    #[error("Protocol error: invalid multibulk length")]
    ArrayLength,
    /// A string's length is not a number, or is too large.
    #[error("Protocol error: invalid bulk length")]
    BulkLength,
    /// A word of a command starts with this byte instead of `$`.
    #[error("Protocol error: expected '$', got '{}'", char::from(*.0))]
    ExpectedBulk(u8),
    /// A line has no end within 64 KiB. The text says which kind of line.
    #[error("Protocol error: too big {0}")]
    LineTooLong(&'static str),
    /// An inline command opens a quote that it does not close.
    #[error("Protocol error: unbalanced quotes in request")]
    UnbalancedQuotes,
    /// One message is larger than [`Limits::message_bytes`].
    #[error("Protocol error: message exceeds the limit of {0} bytes")]
    MessageTooLong(usize),
    /// A value of the type that starts with this byte is malformed, or there is no such type.
    #[error("Protocol error: invalid value of type '{}'", char::from(*.0))]
    Value(u8),
    /// Arrays, sets or maps are nested more than 128 deep.
    #[error("Protocol error: values are nested too deeply")]
    TooDeep,
}

/// The most that one message may hold. Memory is used as bytes arrive, never on a declared length.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// The longest string. The default is 512 MiB.
    pub bulk_bytes: usize,
    /// The longest array, and so the most words in a command. The default is 2³¹ − 1.
    pub array_len: usize,
    /// The largest command or reply. The default is 1 GiB.
    pub message_bytes: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { bulk_bytes: 512 << 20, array_len: i32::MAX as usize, message_bytes: 1 << 30 }
    }
}

impl Limits {
    pub(super) fn check_message(&self, len: usize) -> Result<(), ProtocolError> {
        if len > self.message_bytes { Err(ProtocolError::MessageTooLong(self.message_bytes)) } else { Ok(()) }
    }
}
