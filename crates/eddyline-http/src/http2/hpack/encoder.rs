//! From fields to a header block.
//!
//! Strings are not Huffman-coded. A field that repeats is sent as an index, which saves far more and costs less.

use http::{Method, StatusCode};

use super::field::{STATIC_TABLE, size_of};
use super::table::{MAX_TABLE_BYTES, Table};
use super::{Field, Kind};
use crate::Headers;
use crate::headers::{is_about_transport, split_bytes};
use crate::http2::RequestHead;

const INDEXED: u8 = 0x80;
const LITERAL_TO_INDEX: u8 = 0x40;
const TABLE_SIZE: u8 = 0x20;
const LITERAL_NEVER_INDEXED: u8 = 0x10;
const LITERAL: u8 = 0x00;

/// Places in the static table.
const AUTHORITY: usize = 1;
const METHOD_GET: usize = 2;
const METHOD_POST: usize = 3;
const PATH: usize = 4;
const SCHEME_HTTP: usize = 6;
const STATUS_200: usize = 8;
const CONTENT_LENGTH: usize = 28;

/// Encodes the header blocks of one connection, in order.
#[derive(Debug)]
pub struct Encoder {
    table: Table,
    /// How many fields have ever been added to the table, modulo 256. A field's serial number is the count just after
    /// it was added.
    added: u8,
    /// The serial number of the field that was last seen at each position of a block, and then that of the last date.
    /// Most blocks repeat the one before. These are only guesses, which are checked before use.
    guesses: [u8; Self::DATE_POSITION + 1],
    /// The smallest size that the table has had since the peer was last told of its size.
    shrunk_to: Option<usize>,
}

impl Encoder {
    const DATE_POSITION: usize = 22;

    /// An encoder for a new connection.
    pub fn new() -> Self {
        Self { table: Table::new(), added: 0, guesses: [0; _], shrunk_to: None }
    }

    /// Follows the peer's `SETTINGS_HEADER_TABLE_SIZE`, up to 4,096 bytes.
    pub fn limit_table(&mut self, max_bytes: usize) {
        let size = max_bytes.min(MAX_TABLE_BYTES);
        if size != self.table.max_size() {
            self.table.resize(size);
            self.shrunk_to = Some(self.shrunk_to.unwrap_or(size).min(size));
        }
    }

    /// Appends a block with `headers` to `block`. It leaves out `Host`, `Content-Length` and the fields that HTTP/2 forbids.
    pub fn encode(&mut self, headers: &Headers<'_>, block: &mut Vec<u8>) {
        self.begin(block);
        self.fields(headers.as_bytes(), block);
    }

    /// Every block starts with this.
    #[inline]
    pub(in crate::http2) fn begin(&mut self, block: &mut Vec<u8>) {
        if let Some(smallest) = self.shrunk_to.take() {
            if smallest < self.table.max_size() {
                put_integer(TABLE_SIZE, 5, smallest, block);
            }
            put_integer(TABLE_SIZE, 5, self.table.max_size(), block);
        }
    }

    #[inline]
    pub(in crate::http2) fn status(&mut self, status: StatusCode, block: &mut Vec<u8>) {
        match [200, 204, 206, 304, 400, 404, 500].iter().position(|&listed| listed == status.as_u16()) {
            Some(place) => block.push(INDEXED | (STATUS_200 + place) as u8),
            None => put_literal(STATUS_200, status.as_str().as_bytes(), block),
        }
    }

    pub(in crate::http2) fn request_line(&mut self, head: RequestHead<'_>, block: &mut Vec<u8>) {
        let RequestHead { method, is_secure, authority, target, .. } = head;
        match *method {
            Method::GET => block.push(INDEXED | METHOD_GET as u8),
            Method::POST => block.push(INDEXED | METHOD_POST as u8),
            _ => put_literal(METHOD_GET, method.as_str().as_bytes(), block),
        }
        block.push(INDEXED | (SCHEME_HTTP + usize::from(is_secure)) as u8);
        put_literal(AUTHORITY, authority, block);
        put_literal(PATH, target, block);
    }

    #[inline]
    pub(in crate::http2) fn content_length(&mut self, len: u64, block: &mut Vec<u8>) {
        put_literal(CONTENT_LENGTH, itoa::Buffer::new().format(len).as_bytes(), block);
    }

    /// Takes the whole line of a `date` field.
    #[inline]
    pub(in crate::http2) fn date(&mut self, line: &[u8], block: &mut Vec<u8>) {
        self.first_line(line, Self::DATE_POSITION, block);
    }

    /// Takes valid lines, each ended by CRLF.
    #[inline]
    pub(in crate::http2) fn fields(&mut self, mut lines: &[u8], block: &mut Vec<u8>) {
        let mut position = 0;
        while !lines.is_empty() {
            lines = &lines[self.first_line(lines, position, block)..];
            position = (position + 1) % Self::DATE_POSITION;
        }
    }

    /// Encodes the first of `lines`, and returns its length.
    #[inline(always)]
    fn first_line(&mut self, lines: &[u8], position: usize, block: &mut Vec<u8>) -> usize {
        let age = self.added.wrapping_sub(self.guesses[position]).into();
        match self.table.get(age) {
            Some(guess) if lines.starts_with(guess.line) => {
                put_index(age, block);
                guess.line.len()
            }
            _ => self.unexpected_line(lines, position, block),
        }
    }

    fn unexpected_line(&mut self, lines: &[u8], position: usize, block: &mut Vec<u8>) -> usize {
        let line = &lines[..=memchr::memchr(b'\n', lines).expect("every line is ended")];
        if let Some(age) = self.table.find(line) {
            self.guesses[position] = self.added.wrapping_sub(age as u8);
            put_index(age, block);
            return line.len();
        }
        let (name, value) = split_bytes(line);
        if !may_be_sent(name, value) {
            return line.len();
        }
        let is_named = |other: &[u8]| name.eq_ignore_ascii_case(other);
        let name_index = STATIC_TABLE.iter().position(|field| is_named(field.name())).map_or(0, |place| place + 1);
        let size = size_of(name, value);
        if is_secret(name) {
            put_integer(LITERAL_NEVER_INDEXED, 4, name_index, block);
        } else if size > self.table.max_size() / 2 || line.len() > size {
            put_integer(LITERAL, 4, name_index, block);
        } else {
            put_integer(LITERAL_TO_INDEX, 6, name_index, block);
            self.table.insert(Field { line, name_len: name.len(), kind: Kind::Ordinary }, size);
            self.added = self.added.wrapping_add(1);
            self.guesses[position] = self.added;
        }
        if name_index == 0 {
            put_integer(0, 7, name.len(), block);
            block.extend(name.iter().map(u8::to_ascii_lowercase));
        }
        put_string(value, block);
        line.len()
    }
}

/// If these were indexed, whoever can add fields and see lengths could test guesses at them (RFC 7541, section 7.1).
pub(crate) fn is_secret(name: &[u8]) -> bool {
    let secrets = ["authorization", "cookie", "proxy-authorization", "set-cookie"];
    secrets.iter().any(|secret| name.eq_ignore_ascii_case(secret.as_bytes()))
}

/// HTTP/2 forbids the fields that describe an HTTP/1.1 connection, and the sender declares the authority and the length itself.
pub(crate) fn may_be_sent(name: &[u8], value: &[u8]) -> bool {
    if name.eq_ignore_ascii_case(b"te") {
        return value == b"trailers";
    }
    name.eq_ignore_ascii_case(b"date") || !(is_about_transport(name) || name.eq_ignore_ascii_case(b"host"))
}

#[inline(always)]
fn put_index(age: usize, block: &mut Vec<u8>) {
    put_integer(INDEXED, 7, STATIC_TABLE.len() + 1 + age, block);
}

#[inline(always)]
fn put_literal(name_index: usize, value: &[u8], block: &mut Vec<u8>) {
    put_integer(LITERAL, 4, name_index, block);
    put_string(value, block);
}

#[inline(always)]
pub(crate) fn put_string(bytes: &[u8], block: &mut Vec<u8>) {
    put_integer(0, 7, bytes.len(), block);
    block.extend_from_slice(bytes);
}

/// Appends `number`, starting in the low `prefix_bits` of a byte whose other bits are `pattern`.
#[inline(always)]
pub(crate) fn put_integer(pattern: u8, prefix_bits: u32, number: usize, block: &mut Vec<u8>) {
    let mask = (1 << prefix_bits) - 1;
    block.push(pattern | number.min(mask) as u8);
    if let Some(mut rest) = number.checked_sub(mask) {
        while rest >= 0x80 {
            block.push(0x80 | rest as u8);
            rest >>= 7;
        }
        block.push(rest as u8);
    }
}

impl Default for Encoder {
    fn default() -> Self {
        Self::new()
    }
}
