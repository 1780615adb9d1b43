//! The way down from a handler to the socket.

use eddyline_driver::pool;

use super::{Account, Control, Held};
use crate::Error;
use crate::link::{Link, Payload, Size, Stream};

/// Everything between a handler and the socket.
pub trait Sink<L: Link> {
    /// Passes a message down.
    fn write(&mut self, message: L::Write<'_>);

    /// Says that a message cannot be encoded. The channel closes with `error`, and drops the application's later
    /// writes, so that the peer sees no gap. It is the program's fault and not the peer's, so it is logged.
    #[cold]
    fn refuse(&mut self, error: Error) {
        tracing::error!(channel = %self.control().id(), %error, "cannot encode a message");
        self.control().refuse_output(error);
    }

    /// Passes whole encoded messages down past the codecs, to the nearest [`Stream`] link.
    fn write_encoded(&mut self, bytes: Payload<'_>);

    /// The channel.
    fn control(&self) -> &Control;

    /// Whether the socket, and each handler on the way to it, welcomes more. A handler that [holds](Control::hold)
    /// output releases it while this is so.
    fn has_room(&self) -> bool;

    /// The end of the buffer in which output gathers below, with room for `size_hint` more bytes, if there is such a
    /// buffer. To write there, call [`write_with`](#method.write_with), which also works where there is none.
    fn tail(&mut self, size_hint: usize) -> Option<Tail<'_>> {
        _ = size_hint;
        None
    }
}

impl<L: for<'a> Link<Write<'a> = Payload<'a>>> dyn Sink<L> + '_ {
    /// Encodes in place: `encode` appends to the buffer in which the output gathers, so the bytes are not copied again.
    /// Where the handler below has no such buffer, it gets the bytes as one borrowed write.
    ///
    /// The buffer has room for `size_hint` more bytes, and grows past that like any vector. It may already hold earlier
    /// output, which `encode` must leave alone. If `encode` panics, nothing is written.
    ///
    /// ```
    /// use std::io::Write;
    /// use eddyline::pipeline::{Sink, Stream};
    ///
    /// fn write_integer(number: i64, below: &mut dyn Sink<Stream>) {
    ///     below.write_with(24, |buffer| _ = write!(buffer, ":{number}\r\n"));
    /// }
    /// ```
    #[inline(always)]
    pub fn write_with<T>(&mut self, size_hint: usize, encode: impl FnOnce(&mut Vec<u8>) -> T) -> T {
        if let Some(tail) = self.tail(size_hint) {
            return tail.append(encode);
        }
        self.write_through_scratch(size_hint, encode)
    }

    /// Like `write_with`, but writes nothing if `encode` fails.
    #[inline]
    pub fn try_write_with<T, E>(
        &mut self,
        size_hint: usize,
        encode: impl FnOnce(&mut Vec<u8>) -> Result<T, E>,
    ) -> Result<T, E> {
        if let Some(tail) = self.tail(size_hint) {
            return tail.append(|buffer| {
                let start = buffer.len();
                encode(buffer).inspect_err(|_| buffer.truncate(start))
            });
        }
        pool::with_scratch(size_hint, |scratch| encode(scratch).inspect(|_| self.write(Payload::Borrowed(scratch))))
    }

    #[cold]
    #[inline(never)]
    fn write_through_scratch<T>(&mut self, size_hint: usize, encode: impl FnOnce(&mut Vec<u8>) -> T) -> T {
        pool::with_scratch(size_hint, |scratch| {
            let result = encode(scratch);
            self.write(Payload::Borrowed(scratch));
            result
        })
    }
}

impl dyn Sink<Stream> + '_ {
    /// Writes two slices, such as a header and a body, for about the cost of one.
    #[inline]
    pub fn write_pair(&mut self, first: &[u8], second: &[u8]) {
        let len = first.len() + second.len();
        if len < Payload::MIN_SHARED_BYTES {
            self.write_with(len, |buffer| {
                buffer.extend_from_slice(first);
                buffer.extend_from_slice(second);
            });
        } else {
            self.write(first.into());
            self.write(second.into());
        }
    }
}

/// The end of a buffer in which a channel's output gathers. What is appended to it counts towards the backlog.
#[derive(Debug)]
pub struct Tail<'a> {
    buffer: &'a mut Vec<u8>,
    /// `None` if the buffer belongs to no channel. Two pointers are returned in registers, which shows in benchmarks.
    account: Option<&'a mut Account>,
}

impl<'a> Tail<'a> {
    /// The tail of a handler's own `buffer`, whose contents it counts in `held`.
    #[inline]
    pub fn new(buffer: &'a mut Vec<u8>, held: &'a mut Held) -> Self {
        Self { buffer, account: Some(&mut held.0) }
    }

    #[inline]
    pub(crate) fn at_socket(buffer: &'a mut Vec<u8>, account: &'a mut Account) -> Self {
        Self { buffer, account: Some(account) }
    }

    pub(crate) fn uncounted(buffer: &'a mut Vec<u8>) -> Self {
        Self { buffer, account: None }
    }

    #[inline(always)]
    fn append<T>(self, encode: impl FnOnce(&mut Vec<u8>) -> T) -> T {
        /// Takes back half a message if its encoder panics.
        struct Rollback<'a>(&'a mut Vec<u8>, usize);
        impl Drop for Rollback<'_> {
            fn drop(&mut self) {
                self.0.truncate(self.1);
            }
        }

        let start = self.buffer.len();
        let rollback = Rollback(self.buffer, start);
        let result = encode(rollback.0);
        std::mem::forget(rollback);
        match (self.buffer.len().checked_sub(start), self.account) {
            (_, None) => {}
            (Some(len @ 1..), Some(account)) => account.add(Size::memory(len)),
            (len, Some(account)) => appended_nothing(self.buffer, len.is_none(), &account.control),
        }
        result
    }
}

#[cold]
fn appended_nothing(buffer: &mut Vec<u8>, has_shrunk: bool, control: &Control) {
    if has_shrunk {
        control.abort(Error::Malformed("an encoder removed earlier output from the buffer of `write_with`"));
    }
    if buffer.is_empty() {
        // An idle channel holds no buffer.
        pool::give_back(std::mem::take(buffer));
    }
}
