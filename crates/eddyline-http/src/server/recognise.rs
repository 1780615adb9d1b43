//! Telling HTTP from other protocols on a shared port.

const MAX_METHOD_BYTES: usize = 32;
/// Past this, a line that began like a request is left to the server, which answers it or says that it is too long.
const MAX_LINE_BYTES: usize = 16 << 10;

/// Whether a connection that starts with `bytes` is HTTP/1 or HTTP/2; a test for
/// [`Detect::when`](eddyline::handler::Detect::when).
///
/// The whole first line decides, so `GET key` is left for another protocol.
pub fn is_http(bytes: &[u8]) -> Option<bool> {
    let method = bytes.iter().take(MAX_METHOD_BYTES).take_while(|&&byte| byte.is_ascii_uppercase() || byte == b'-');
    let method_len = method.count();
    if *bytes.get(method_len)? != b' ' || method_len == 0 {
        return Some(false);
    }
    match memchr::memchr(b'\n', &bytes[..bytes.len().min(MAX_LINE_BYTES)]) {
        Some(end) => Some(bytes[..end].rsplit(|&byte| byte == b' ').next()?.starts_with(b"HTTP/")),
        None => (bytes.len() >= MAX_LINE_BYTES).then_some(true),
    }
}
