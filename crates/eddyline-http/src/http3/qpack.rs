//! QPACK (RFC 9204), the compression of HTTP/3's header fields, without a dynamic table.
//!
//! With no table, a lost packet holds up no other stream's head, and a connection keeps no state for its fields. Strings
//! are decoded as in HPACK, and are sent without Huffman coding.
//!
//! ```
//! use eddyline_http::Headers;
//! use eddyline_http::http3::qpack;
//!
//! let (mut headers, mut block) = (Headers::new(), Vec::new());
//! headers.append("Accept", "text/plain")?;
//! qpack::encode(&headers, &mut block);
//! assert!(qpack::decode(&block, |field| assert_eq!(field.name(), b"accept")).is_ok());
//! # Ok::<_, eddyline_http::Error>(())
//! ```

use eddyline::memory::pool;
use http::StatusCode;

use crate::Headers;
use crate::headers::split_bytes;
use crate::http2::ResponseHead;
use crate::http2::hpack::shared::{
    Name, UNKNOWN_INDEX, is_secret, may_be_sent, put_integer, put_string, static_table, take_field, take_integer,
};
pub use crate::http2::hpack::{DecodeError, Field};

/// How a block starts that needs no dynamic table.
const PREFIX: [u8; 2] = [0, 0];
/// The top bits of the forms of a field. Those that refer to a table refer to the static one.
const INDEXED: u8 = 0b1100_0000;
const WITH_INDEXED_NAME: u8 = 0b0101_0000;
const WITH_SPELT_NAME: u8 = 0b0010_0000;
/// In a field with an indexed name, tells intermediaries never to put it in a dynamic table.
const NEVER_INDEXED: u8 = 0b0010_0000;

/// Places in the static table.
const CONTENT_LENGTH: usize = 4;
const DATE: usize = 6;
const STATUS_200: usize = 25;

/// RFC 9204, appendix A.
#[rustfmt::skip]
const LINES: [&str; 99] = [
    ":authority: \r\n", ":path: /\r\n", "age: 0\r\n", "content-disposition: \r\n", "content-length: 0\r\n",
    "cookie: \r\n", "date: \r\n", "etag: \r\n", "if-modified-since: \r\n", "if-none-match: \r\n", "last-modified: \r\n",
    "link: \r\n", "location: \r\n", "referer: \r\n", "set-cookie: \r\n", ":method: CONNECT\r\n", ":method: DELETE\r\n",
    ":method: GET\r\n", ":method: HEAD\r\n", ":method: OPTIONS\r\n", ":method: POST\r\n", ":method: PUT\r\n",
    ":scheme: http\r\n", ":scheme: https\r\n", ":status: 103\r\n", ":status: 200\r\n", ":status: 304\r\n",
    ":status: 404\r\n", ":status: 503\r\n", "accept: */*\r\n", "accept: application/dns-message\r\n",
    "accept-encoding: gzip, deflate, br\r\n", "accept-ranges: bytes\r\n",
    "access-control-allow-headers: cache-control\r\n", "access-control-allow-headers: content-type\r\n",
    "access-control-allow-origin: *\r\n", "cache-control: max-age=0\r\n", "cache-control: max-age=2592000\r\n",
    "cache-control: max-age=604800\r\n", "cache-control: no-cache\r\n", "cache-control: no-store\r\n",
    "cache-control: public, max-age=31536000\r\n", "content-encoding: br\r\n", "content-encoding: gzip\r\n",
    "content-type: application/dns-message\r\n", "content-type: application/javascript\r\n",
    "content-type: application/json\r\n", "content-type: application/x-www-form-urlencoded\r\n",
    "content-type: image/gif\r\n", "content-type: image/jpeg\r\n", "content-type: image/png\r\n",
    "content-type: text/css\r\n", "content-type: text/html; charset=utf-8\r\n", "content-type: text/plain\r\n",
    "content-type: text/plain;charset=utf-8\r\n", "range: bytes=0-\r\n",
    "strict-transport-security: max-age=31536000\r\n",
    "strict-transport-security: max-age=31536000; includesubdomains\r\n",
    "strict-transport-security: max-age=31536000; includesubdomains; preload\r\n", "vary: accept-encoding\r\n",
    "vary: origin\r\n", "x-content-type-options: nosniff\r\n", "x-xss-protection: 1; mode=block\r\n",
    ":status: 100\r\n", ":status: 204\r\n", ":status: 206\r\n", ":status: 302\r\n", ":status: 400\r\n",
    ":status: 403\r\n", ":status: 421\r\n", ":status: 425\r\n", ":status: 500\r\n", "accept-language: \r\n",
    "access-control-allow-credentials: FALSE\r\n", "access-control-allow-credentials: TRUE\r\n",
    "access-control-allow-headers: *\r\n", "access-control-allow-methods: get\r\n",
    "access-control-allow-methods: get, post, options\r\n", "access-control-allow-methods: options\r\n",
    "access-control-expose-headers: content-length\r\n", "access-control-request-headers: content-type\r\n",
    "access-control-request-method: get\r\n", "access-control-request-method: post\r\n", "alt-svc: clear\r\n",
    "authorization: \r\n", "content-security-policy: script-src 'none'; object-src 'none'; base-uri 'none'\r\n",
    "early-data: 1\r\n", "expect-ct: \r\n", "forwarded: \r\n", "if-range: \r\n", "origin: \r\n",
    "purpose: prefetch\r\n", "server: \r\n", "timing-allow-origin: *\r\n", "upgrade-insecure-requests: 1\r\n",
    "user-agent: \r\n", "x-forwarded-for: \r\n", "x-frame-options: deny\r\n", "x-frame-options: sameorigin\r\n",
];
static STATIC_TABLE: [Field<'static>; 99] = static_table(LINES);

/// For each [`hash`] of a name, the first place in the table that has it. Other hashes lead to a pseudo-field.
static FIRST_PLACES: [u8; 256] = {
    let (mut places, mut place) = ([0; 256], LINES.len());
    while place > 0 {
        place -= 1;
        if let name @ [b'a'..=b'z', ..] = STATIC_TABLE[place].name() {
            places[hash(name)] = place as u8;
        }
    }
    places
};

/// Shows `visit` each field of a whole block.
///
/// # Errors
/// If the block is malformed, or refers to a dynamic table.
#[inline(always)]
pub fn decode(mut block: &[u8], mut visit: impl FnMut(Field<'_>)) -> Result<(), DecodeError> {
    let (inserts_needed, has_negative_base) = (take_integer(&mut block, 8)?, block.first() >= Some(&0x80));
    take_integer(&mut block, 7)?;
    if inserts_needed > 0 || has_negative_base {
        return Err(UNKNOWN_INDEX);
    }
    let mut line = Vec::new();
    while let Some(&first) = block.first() {
        let mut listed = |prefix_bits| STATIC_TABLE.get(take_integer(&mut block, prefix_bits)?).ok_or(UNKNOWN_INDEX);
        visit(match first {
            INDEXED.. => *listed(6)?,
            _ if first & 0b1101_0000 == WITH_INDEXED_NAME => take_field(Name::Of(*listed(4)?), &mut block, &mut line)?,
            WITH_SPELT_NAME..0b0100_0000 => take_field(Name::Spelt { prefix_bits: 3 }, &mut block, &mut line)?,
            _ => return Err(UNKNOWN_INDEX),
        });
    }
    pool::give_back(line);
    Ok(())
}

/// Appends a block with `headers` to `block`. It leaves out `Host`, `Content-Length` and the fields that HTTP/3 forbids.
pub fn encode(headers: &Headers<'_>, block: &mut Vec<u8>) {
    block.extend_from_slice(&PREFIX);
    put_fields(headers.as_bytes(), block);
}

#[inline]
pub(super) fn encode_response(ResponseHead { status, headers, date, len }: ResponseHead<'_>, block: &mut Vec<u8>) {
    block.extend_from_slice(&PREFIX);
    if status == StatusCode::OK {
        put_integer(INDEXED, 6, STATUS_200, block);
    } else {
        put_with_name(STATUS_200, status.as_str().as_bytes(), block);
    }
    put_fields(headers.as_bytes(), block);
    date.inspect(|line| put_with_name(DATE, split_bytes(line).1, block));
    len.inspect(|&len| put_with_name(CONTENT_LENGTH, itoa::Buffer::new().format(len).as_bytes(), block));
}

/// Takes valid lines, each ended by CRLF.
#[inline]
fn put_fields(lines: &[u8], block: &mut Vec<u8>) {
    let mut start = 0;
    for end in memchr::memchr_iter(b'\n', lines) {
        let (name, value) = split_bytes(&lines[std::mem::replace(&mut start, end + 1)..end]);
        if may_be_sent(name, value) {
            put_field(name, value, block);
        }
    }
}

fn put_field(name: &[u8], value: &[u8], block: &mut Vec<u8>) {
    let first = usize::from(FIRST_PLACES[hash(name)]);
    let listed_name = STATIC_TABLE[first].name();
    if listed_name != name && !listed_name.eq_ignore_ascii_case(name) {
        put_integer(WITH_SPELT_NAME | if is_secret(name) { NEVER_INDEXED >> 1 } else { 0 }, 3, name.len(), block);
        block.extend(name.iter().map(u8::to_ascii_lowercase));
        return put_string(value, block);
    }
    let mut namesakes = STATIC_TABLE[first..].iter().take_while(|field| field.name().len() == name.len());
    if let Some(offset) = namesakes.position(|field| field.value() == value && field.name() == listed_name) {
        return put_integer(INDEXED, 6, first + offset, block);
    }
    put_integer(WITH_INDEXED_NAME | if is_secret(name) { NEVER_INDEXED } else { 0 }, 4, first, block);
    put_string(value, block);
}

#[inline]
fn put_with_name(place: usize, value: &[u8], block: &mut Vec<u8>) {
    put_integer(WITH_INDEXED_NAME, 4, place, block);
    put_string(value, block);
}

/// It ignores letter case. A name that shares its hash with an earlier one in the table is merely spelt out.
const fn hash(name: &[u8]) -> usize {
    let (first, last) = (name[0] | 0x20, name[name.len() - 1] | 0x20);
    (name.len() * 126 + first as usize * 87 + last as usize) % 256
}
