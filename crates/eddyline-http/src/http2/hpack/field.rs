//! One header field, what HTTP/2 makes of it, and the static table.

use crate::headers::is_token_byte;

/// What a field counts for in the size of a table or a head, besides its name and value.
const OVERHEAD_BYTES: usize = 32;
/// The colon, space, CR and LF of a line.
const PUNCTUATION_BYTES: usize = 4;

/// A decoded header field. Its name and value may be any bytes.
#[derive(Clone, Copy, Debug)]
pub struct Field<'a> {
    /// `name: value` and CRLF.
    pub(crate) line: &'a [u8],
    pub(super) name_len: usize,
    pub(in crate::http2) kind: Kind,
}

/// What a field means to HTTP/2. A table keeps this, so that a field is checked only when it is first sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::http2) enum Kind {
    Method,
    Scheme,
    Authority,
    Path,
    Protocol,
    Status,
    Host,
    Cookie,
    ContentLength,
    Expect,
    Te,
    Ordinary,
    /// It makes its message malformed (RFC 9113, section 8.2).
    Forbidden,
}

impl<'a> Field<'a> {
    /// The name.
    #[inline]
    pub const fn name(&self) -> &'a [u8] {
        self.line.split_at(self.name_len).0
    }

    /// The value.
    #[inline]
    pub fn value(&self) -> &'a [u8] {
        &self.line[self.name_len + 2..self.line.len() - 2]
    }

    #[inline]
    pub(super) fn size(&self) -> usize {
        self.line.len() - PUNCTUATION_BYTES + OVERHEAD_BYTES
    }
}

pub(super) const fn size_of(name: &[u8], value: &[u8]) -> usize {
    name.len() + value.len() + OVERHEAD_BYTES
}

impl Kind {
    /// The kind of any field with this name and a valid value.
    pub(super) fn of_name(name: &[u8]) -> Self {
        let is_valid =
            || !name.is_empty() && name.iter().all(|&byte| is_token_byte(byte) && !byte.is_ascii_uppercase());
        match Self::of_valid_name(name) {
            Self::Ordinary if !is_valid() => Self::Forbidden,
            kind => kind,
        }
    }

    const fn of_valid_name(name: &[u8]) -> Self {
        match name {
            b":method" => Self::Method,
            b":scheme" => Self::Scheme,
            b":authority" => Self::Authority,
            b":path" => Self::Path,
            b":protocol" => Self::Protocol,
            b":status" => Self::Status,
            b"host" => Self::Host,
            b"cookie" => Self::Cookie,
            b"content-length" => Self::ContentLength,
            b"expect" => Self::Expect,
            b"te" => Self::Te,
            b"connection" | b"keep-alive" | b"proxy-connection" | b"transfer-encoding" | b"upgrade" => Self::Forbidden,
            _ => Self::Ordinary,
        }
    }

    /// The kind of a field whose name has this kind.
    #[inline]
    pub(super) fn with_value(self, value: &[u8]) -> Self {
        // A fold has no early exit, so it is compiled to vector instructions.
        let has_any = |is_bad: fn(u8) -> bool| value.iter().fold(false, |found, &byte| found | is_bad(byte));
        let is_valid = match self {
            Self::Method | Self::Protocol => !value.is_empty() && value.iter().copied().all(is_token_byte),
            Self::Path | Self::Scheme => !value.is_empty() && !has_any(|byte| byte <= b' ' || byte == 0x7f),
            Self::Authority | Self::Host => crate::http1::check_host(value).is_ok(),
            Self::Te => value.eq_ignore_ascii_case(b"trailers"),
            _ => !has_any(|byte| byte.is_ascii_control() && byte != b'\t') && value.trim_ascii().len() == value.len(),
        };
        if is_valid { self } else { Self::Forbidden }
    }
}

/// The fields with the indices 1 to 61 (RFC 7541, appendix A).
pub(super) static STATIC_TABLE: [Field<'static>; 61] = {
    #[rustfmt::skip]
    let lines = [
        ":authority: \r\n", ":method: GET\r\n", ":method: POST\r\n", ":path: /\r\n", ":path: /index.html\r\n",
        ":scheme: http\r\n", ":scheme: https\r\n", ":status: 200\r\n", ":status: 204\r\n", ":status: 206\r\n",
        ":status: 304\r\n", ":status: 400\r\n", ":status: 404\r\n", ":status: 500\r\n", "accept-charset: \r\n",
        "accept-encoding: gzip, deflate\r\n", "accept-language: \r\n", "accept-ranges: \r\n", "accept: \r\n",
        "access-control-allow-origin: \r\n", "age: \r\n", "allow: \r\n", "authorization: \r\n", "cache-control: \r\n",
        "content-disposition: \r\n", "content-encoding: \r\n", "content-language: \r\n", "content-length: \r\n",
        "content-location: \r\n", "content-range: \r\n", "content-type: \r\n", "cookie: \r\n", "date: \r\n",
        "etag: \r\n", "expect: \r\n", "expires: \r\n", "from: \r\n", "host: \r\n", "if-match: \r\n",
        "if-modified-since: \r\n", "if-none-match: \r\n", "if-range: \r\n", "if-unmodified-since: \r\n",
        "last-modified: \r\n", "link: \r\n", "location: \r\n", "max-forwards: \r\n", "proxy-authenticate: \r\n",
        "proxy-authorization: \r\n", "range: \r\n", "referer: \r\n", "refresh: \r\n", "retry-after: \r\n",
        "server: \r\n", "set-cookie: \r\n", "strict-transport-security: \r\n", "transfer-encoding: \r\n",
        "user-agent: \r\n", "vary: \r\n", "via: \r\n", "www-authenticate: \r\n",
    ];
    static_table(lines)
};

/// The fields that `lines` spell. The kinds are those of their names.
pub(crate) const fn static_table<const LEN: usize>(lines: [&'static str; LEN]) -> [Field<'static>; LEN] {
    let (mut table, mut index) = ([Field { line: &[], name_len: 0, kind: Kind::Ordinary }; LEN], 0);
    while index < table.len() {
        let (line, mut name_len) = (lines[index].as_bytes(), 1);
        while line[name_len] != b':' {
            name_len += 1;
        }
        table[index] = Field { line, name_len, kind: Kind::of_valid_name(line.split_at(name_len).0) };
        index += 1;
    }
    table
}
