//! Encodes replies straight into a buffer, with no tree of values in between.

use eddyline::Bytes;
use eddyline::pipeline::Payload;

use crate::number::FloatBuffer;

/// The version of RESP that a connection speaks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Protocol {
    /// What every connection starts with.
    #[default]
    Resp2,
    /// Adds maps, sets, doubles, booleans and pushes. A client asks for it with `HELLO 3`.
    Resp3,
}

impl Protocol {
    /// The version with this number, if there is one.
    pub(crate) fn numbered(number: i64) -> Option<Self> {
        [Self::Resp2, Self::Resp3].into_iter().find(|protocol| protocol.number() == number)
    }

    /// 2 or 3.
    pub(crate) fn number(self) -> i64 {
        match self {
            Self::Resp2 => 2,
            Self::Resp3 => 3,
        }
    }
}

/// A buffer of encoded values. Under RESP2, each RESP3 type becomes what Redis would send in its place.
///
/// ```
/// let mut writer = eddyline_kv::resp::Writer::default();
/// writer.map(1);
/// writer.bulk("visits");
/// writer.integer(3);
/// assert_eq!(writer.as_bytes(), b"*2\r\n$6\r\nvisits\r\n:3\r\n");
/// ```
#[derive(Debug, Default)]
pub struct Writer {
    bytes: Vec<u8>,
    /// Large strings that are referred to instead of copied, each with its place in `bytes`.
    loans: Vec<(usize, Bytes)>,
    lent_len: usize,
    /// How many of `bytes` are another's earlier output. See [`Self::append_to`].
    foreign_len: usize,
    protocol: Protocol,
}

/// The place of an array whose length is not known yet. See [`Writer::defer`].
#[derive(Debug)]
#[must_use = "the array has no header until it is finished"]
pub(crate) struct Deferred(usize);

impl From<Vec<u8>> for Writer {
    /// Goes on writing, in RESP2, after these bytes.
    fn from(bytes: Vec<u8>) -> Self {
        Self { bytes, ..Self::default() }
    }
}

impl Writer {
    /// An empty buffer.
    pub fn new(protocol: Protocol) -> Self {
        Self { protocol, ..Self::default() }
    }

    /// The version being written.
    #[inline]
    pub fn protocol(&self) -> Protocol {
        self.protocol
    }

    /// Changes the version of what is written from now on.
    #[inline]
    pub fn set_protocol(&mut self, protocol: Protocol) {
        self.protocol = protocol;
    }

    /// Whether RESP3 is being written.
    #[inline]
    pub(crate) fn is_resp3(&self) -> bool {
        self.protocol == Protocol::Resp3
    }

    /// What has been written.
    #[inline]
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// How many bytes have been written.
    #[inline]
    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    /// Whether nothing has been written.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.total_len() == 0
    }

    /// Forgets what has been written. The space is kept for reuse, up to 64 KiB.
    #[inline]
    pub fn clear(&mut self) {
        self.bytes.truncate(self.foreign_len);
        self.bytes.shrink_to(64 << 10);
        self.loans.clear();
        self.lent_len = 0;
    }

    /// Takes what has been written.
    pub fn take(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.bytes)
    }

    /// How many bytes have been written or lent.
    #[inline]
    pub(crate) fn total_len(&self) -> usize {
        self.bytes.len() - self.foreign_len + self.lent_len
    }

    #[inline]
    pub(crate) fn lent_len(&self) -> usize {
        self.lent_len
    }

    /// Has `write` encode onto the end of `buffer`. Returns how many bytes that gained, and what must follow them:
    /// the first loan and all after it.
    #[inline]
    pub(crate) fn append_to(buffer: &mut Vec<u8>, write: impl FnOnce(&mut Self)) -> (usize, Self) {
        let start = buffer.len();
        let mut writer = Self { bytes: std::mem::take(buffer), foreign_len: start, ..Self::default() };
        write(&mut writer);
        let end = writer.loans.first().map_or(writer.len(), |(at, _)| *at);
        let after_loan = writer.bytes[end..].to_vec();
        *buffer = std::mem::replace(&mut writer.bytes, after_loan);
        buffer.truncate(end);
        writer.loans.iter_mut().for_each(|(at, _)| *at -= end);
        (end - start, Self { foreign_len: 0, ..writer })
    }

    /// Takes back the values that were written since the length was `len`.
    #[inline]
    pub(crate) fn truncate(&mut self, len: usize) {
        // The buffer is reused, and would keep the room of a reply that was refused for its size.
        let frees_much = self.bytes.len() > len + (1 << 20);
        self.bytes.truncate(len);
        if frees_much {
            self.bytes.shrink_to_fit();
        }
        while let Some((_, string)) = self.loans.pop_if(|(at, _)| *at > len) {
            self.lent_len -= string.len();
        }
    }

    /// Takes out the values that were written since the length was `len`.
    pub(crate) fn split_off(&mut self, len: usize) -> Self {
        let mut tail = Self { bytes: self.bytes[len..].to_vec(), ..Self::new(self.protocol) };
        for (at, string) in self.loans.iter().filter(|(at, _)| *at > len) {
            tail.lend_at(at - len, string.clone());
        }
        self.truncate(len);
        tail
    }

    /// Moves the values of `other` to the end of this.
    pub(crate) fn append(&mut self, other: &mut Self) {
        let (start, skipped) = (self.len(), other.foreign_len);
        other.loans.drain(..).for_each(|(at, string)| self.lend_at(start + at - skipped, string));
        if start == 0 && skipped == 0 && other.bytes.len() > self.bytes.capacity() {
            std::mem::swap(&mut self.bytes, &mut other.bytes);
        } else {
            self.encoded(&other.bytes[skipped..]);
        }
        other.clear();
    }

    /// Hands over everything, in order. Only a few bytes are left for `send` to copy.
    #[inline]
    pub(crate) fn drain(&mut self, mut send: impl FnMut(Payload<'_>)) {
        if self.total_len() >= Payload::MIN_SHARED_BYTES || !self.loans.is_empty() {
            return self.drain_shared(&mut send);
        }
        if !self.bytes.is_empty() {
            send(self.bytes.as_slice().into());
            self.bytes.clear();
        }
    }

    fn drain_shared(&mut self, send: &mut dyn FnMut(Payload<'_>)) {
        // The buffer may stay in a slow client's queue for long, where only its length is counted.
        self.bytes.shrink_to(self.bytes.len() + self.bytes.len() / 4);
        let (bytes, mut start) = (Bytes::from(self.take()), 0);
        for (at, string) in self.loans.drain(..) {
            if at > start {
                send(bytes.slice(std::mem::replace(&mut start, at)..at).into());
            }
            send(string.into());
        }
        if start < bytes.len() {
            send(bytes.slice(start..).into());
        }
        self.lent_len = 0;
    }

    /// Appends bytes that are RESP already.
    #[inline]
    pub(crate) fn encoded(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
    }

    /// Writes `+OK`.
    #[inline]
    pub(crate) fn ok(&mut self) {
        self.encoded(b"+OK\r\n");
    }

    /// Writes a status such as `PONG`. Line breaks become spaces.
    pub fn simple(&mut self, text: impl AsRef<[u8]>) {
        self.line(b'+', text.as_ref());
    }

    /// Writes an error, whose first word is its code, such as `ERR`. Line breaks become spaces.
    pub fn error(&mut self, text: impl AsRef<[u8]>) {
        self.line(b'-', text.as_ref());
    }

    /// Writes an integer.
    #[inline]
    pub fn integer(&mut self, value: i64) {
        match usize::try_from(value) {
            Ok(count) => self.count(count),
            Err(_) => self.line(b':', itoa::Buffer::new().format(value).as_bytes()),
        }
    }

    /// Writes a length or a count as an integer.
    #[inline]
    pub(crate) fn count(&mut self, count: usize) {
        self.header(b':', count);
    }

    /// Writes a binary-safe string.
    #[inline]
    pub fn bulk(&mut self, bytes: impl AsRef<[u8]>) {
        let bytes = bytes.as_ref();
        // One reservation, or the trailer would double the buffer after a large string.
        self.bytes.reserve(bytes.len() + 32);
        self.header(b'$', bytes.len());
        self.encoded(bytes);
        self.encoded(b"\r\n");
    }

    /// Writes a string by reference. Only [`Self::drain`] gives its bytes.
    pub(crate) fn lend_bulk(&mut self, string: &Bytes) {
        self.header(b'$', string.len());
        self.lend(string);
        self.encoded(b"\r\n");
    }

    /// Appends bytes that are RESP already, by reference.
    pub(crate) fn lend(&mut self, bytes: &Bytes) {
        self.lend_at(self.len(), bytes.clone());
    }

    fn lend_at(&mut self, at: usize, bytes: Bytes) {
        self.lent_len += bytes.len();
        self.loans.push((at, bytes));
    }

    /// Writes a string, or null for `None`.
    #[inline]
    pub(crate) fn optional_bulk(&mut self, bytes: Option<impl AsRef<[u8]>>) {
        match bytes {
            Some(bytes) => self.bulk(bytes),
            None => self.null(),
        }
    }

    /// Writes an integer's digits as a string.
    pub(crate) fn bulk_integer(&mut self, value: impl itoa::Integer) {
        self.bulk(itoa::Buffer::new().format(value));
    }

    /// Writes text that a terminal should show as it is. RESP2: a string.
    pub fn verbatim(&mut self, text: impl AsRef<[u8]>) {
        let text = text.as_ref();
        if !self.is_resp3() {
            return self.bulk(text);
        }
        self.header(b'=', text.len() + 4);
        self.encoded(b"txt:");
        self.encoded(text);
        self.encoded(b"\r\n");
    }

    /// Writes a double in the fewest digits that read back the same. RESP2: a string.
    pub fn double(&mut self, value: f64) {
        let mut buffer = FloatBuffer::new();
        let text = buffer.format(value);
        if self.is_resp3() { self.line(b',', text) } else { self.bulk(text) }
    }

    /// Writes the digits of an integer of any size. RESP2: a string.
    pub fn big_number(&mut self, digits: impl AsRef<[u8]>) {
        if self.is_resp3() { self.line(b'(', digits.as_ref()) } else { self.bulk(digits) }
    }

    /// Writes a boolean. RESP2: 1 or 0.
    pub fn boolean(&mut self, value: bool) {
        match (self.protocol, value) {
            (Protocol::Resp2, _) => self.count(value.into()),
            (Protocol::Resp3, true) => self.encoded(b"#t\r\n"),
            (Protocol::Resp3, false) => self.encoded(b"#f\r\n"),
        }
    }

    /// Writes null where a string was expected.
    #[inline]
    pub fn null(&mut self) {
        if self.is_resp3() { self.encoded(b"_\r\n") } else { self.encoded(b"$-1\r\n") }
    }

    /// Writes null where an array was expected.
    pub fn null_array(&mut self) {
        if self.is_resp3() { self.encoded(b"_\r\n") } else { self.encoded(b"*-1\r\n") }
    }

    /// Starts an array of the next `len` values.
    #[inline]
    pub fn array(&mut self, len: usize) {
        self.header(b'*', len);
    }

    /// Writes a whole array of strings, which is also how a command is sent.
    pub fn bulks(&mut self, items: impl IntoIterator<Item: AsRef<[u8]>, IntoIter: ExactSizeIterator>) {
        let items = items.into_iter();
        self.array(items.len());
        items.for_each(|item| self.bulk(item));
    }

    /// Starts a map of the next `pairs` keys and values. RESP2: a flat array.
    pub fn map(&mut self, pairs: usize) {
        if self.is_resp3() { self.header(b'%', pairs) } else { self.array(pairs * 2) }
    }

    /// Starts a set of the next `len` values. RESP2: an array.
    pub fn set(&mut self, len: usize) {
        self.header(if self.is_resp3() { b'~' } else { b'*' }, len);
    }

    /// Starts a message of `len` values that answers no command. RESP2: an array.
    pub fn push(&mut self, len: usize) {
        self.header(if self.is_resp3() { b'>' } else { b'*' }, len);
    }

    /// Starts an array or set whose length is known only once its values are written.
    pub(crate) fn defer(&mut self) -> Deferred {
        Deferred(self.bytes.len())
    }

    /// Ends a deferred array of `len` values.
    pub(crate) fn finish_array(&mut self, deferred: Deferred, len: usize) {
        self.insert_header(deferred, |writer| writer.array(len));
    }

    /// Ends a deferred set of `len` values.
    pub(crate) fn finish_set(&mut self, deferred: Deferred, len: usize) {
        self.insert_header(deferred, |writer| writer.set(len));
    }

    /// Ends a deferred map of `pairs` keys and values.
    pub(crate) fn finish_map(&mut self, deferred: Deferred, pairs: usize) {
        self.insert_header(deferred, |writer| writer.map(pairs));
    }

    fn insert_header(&mut self, Deferred(start): Deferred, write: impl FnOnce(&mut Self)) {
        let end = self.bytes.len();
        write(self);
        let header_len = self.bytes.len() - end;
        self.bytes[start..].rotate_right(header_len);
        self.loans.iter_mut().rev().take_while(|(at, _)| *at > start).for_each(|(at, _)| *at += header_len);
    }

    /// Short lengths are written as one fixed-size store, which needs no call to `memcpy`.
    #[inline]
    fn header(&mut self, marker: u8, len: usize) {
        let digit = |value: usize| b'0' + value as u8;
        match len {
            0..10 => self.encoded(&[marker, digit(len), b'\r', b'\n']),
            10..100 => self.encoded(&[marker, digit(len / 10), digit(len % 10), b'\r', b'\n']),
            _ => self.long_header(marker, len),
        }
    }

    fn long_header(&mut self, marker: u8, len: usize) {
        self.bytes.push(marker);
        self.encoded(itoa::Buffer::new().format(len).as_bytes());
        self.encoded(b"\r\n");
    }

    fn line(&mut self, marker: u8, text: &[u8]) {
        self.bytes.push(marker);
        self.bytes.extend(text.iter().map(|&byte| if matches!(byte, b'\r' | b'\n') { b' ' } else { byte }));
        self.encoded(b"\r\n");
    }
}
