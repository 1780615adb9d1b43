//! What the server's and the client's halves of the opening handshake share.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use eddyline::channel::Control;
use sha1_smol::Sha1;

use super::frame::random_bytes;

pub(super) const KEY: &str = "sec-websocket-key";
pub(super) const ACCEPT: &str = "sec-websocket-accept";
pub(super) const VERSION: &str = "sec-websocket-version";
pub(super) const PROTOCOL: &str = "sec-websocket-protocol";
pub(super) const EXTENSIONS: &str = "sec-websocket-extensions";

const KEY_BYTES: usize = 16;

/// Kept with a channel that agreed on one.
pub(super) struct Subprotocol(pub(super) Box<str>);

/// Which of [`Options::subprotocols`](super::Options::subprotocols) the two sides agreed on, if any.
pub fn subprotocol(channel: &Control) -> Option<String> {
    channel.state::<Subprotocol>().map(|chosen| chosen.0.to_string())
}

pub(super) fn new_key() -> String {
    BASE64.encode(random_bytes::<KEY_BYTES>())
}

pub(super) fn is_valid_key(key: &str) -> bool {
    BASE64.decode(key).is_ok_and(|bytes| bytes.len() == KEY_BYTES)
}

/// The proof that a server has understood the request.
pub(super) fn answer_to(key: &str) -> String {
    BASE64.encode(Sha1::from(format!("{key}258EAFA5-E914-47DA-95CA-C5AB0DC85B11")).digest().bytes())
}
