//! permessage-deflate: agreeing on it, and using it.
//!
//! Each message that we send is compressed on its own, and a server asks its clients to do the same. So a loop needs one
//! deflater and one inflater, not 400 KiB for each connection, and no message can reveal another through its size.

use std::cell::RefCell;
use std::sync::LazyLock;

use eddyline::channel::Reservation;
use eddyline::event_loop::PerLoop;
use flate2::{Compress, Compression, Decompress, FlushCompress, FlushDecompress, Status};

use super::frame::Violation;

const NAME: &str = "permessage-deflate";
pub(super) const CLIENT_OFFER: &str = "permessage-deflate; client_no_context_takeover; client_max_window_bits";

/// Below this, a message on its own seldom shrinks enough to pay for resetting the deflater.
const MIN_COMPRESSED_BYTES: usize = 512;
/// Compression runs on the loop, so it is tuned for speed.
const LEVEL: Compression = Compression::new(2);
const MAX_WINDOW_BITS: u8 = 15;
/// What a flush ends with. Senders leave it out, and receivers put it back.
const TAIL: [u8; 4] = [0, 0, 0xff, 0xff];

/// By window size, from 9 bits up.
static DEFLATERS: LazyLock<PerLoop<RefCell<[Option<Compress>; 7]>>> = LazyLock::new(PerLoop::default);
static INFLATER: LazyLock<PerLoop<RefCell<Decompress>>> =
    LazyLock::new(|| PerLoop::new(|| Decompress::new(false).into()));

/// What was agreed for one connection.
pub(super) struct Deflate {
    /// The largest window that the peer can follow.
    window_bits: u8,
    /// The peer's messages refer to earlier ones, so the connection needs an inflater of its own.
    own_inflater: Option<Box<Decompress>>,
}

/// The parameters of an offer or an answer. A window of `Some(None)` was named without a size.
#[derive(Default)]
struct Parameters {
    server_no_context_takeover: bool,
    client_no_context_takeover: bool,
    server_window: Option<Option<u8>>,
    client_window: Option<Option<u8>>,
}

impl Parameters {
    /// `None` for another extension, and for a parameter that is unknown, repeated or out of range.
    fn parse(extension: &str) -> Option<Self> {
        let (mut parts, mut parameters) = (extension.split(';').map(str::trim), Self::default());
        parts.next().filter(|name| name.eq_ignore_ascii_case(NAME))?;
        for part in parts {
            let (name, bits) = match part.split_once('=') {
                Some((name, value)) => {
                    let bits = value.trim().trim_matches('"').parse().ok();
                    (name.trim(), Some(bits.filter(|bits| (8..=MAX_WINDOW_BITS).contains(bits))?))
                }
                None => (part, None),
            };
            let is_repeated = match (name.to_ascii_lowercase().as_str(), bits) {
                ("server_no_context_takeover", None) => {
                    std::mem::replace(&mut parameters.server_no_context_takeover, true)
                }
                ("client_no_context_takeover", None) => {
                    std::mem::replace(&mut parameters.client_no_context_takeover, true)
                }
                ("server_max_window_bits", Some(_)) => parameters.server_window.replace(bits).is_some(),
                ("client_max_window_bits", _) => parameters.client_window.replace(bits).is_some(),
                _ => return None,
            };
            if is_repeated {
                return None;
            }
        }
        Some(parameters)
    }
}

impl Deflate {
    /// Accepts a client's offer if it is valid, and words the answer.
    pub(super) fn accept(offer: &str) -> Option<(Self, String)> {
        let window = Parameters::parse(offer)?.server_window.flatten();
        let limit = window.map(|bits| format!("; server_max_window_bits={bits}")).unwrap_or_default();
        let answer = format!("{NAME}; server_no_context_takeover; client_no_context_takeover{limit}");
        Some((Self { window_bits: window.unwrap_or(MAX_WINDOW_BITS), own_inflater: None }, answer))
    }

    /// Reads a server's answer to [`CLIENT_OFFER`].
    pub(super) fn from_answer(answer: &str) -> Option<Self> {
        let parameters = Parameters::parse(answer)?;
        let own_inflater = (!parameters.server_no_context_takeover).then(|| Box::new(Decompress::new(false)));
        Some(Self { window_bits: parameters.client_window.unwrap_or(Some(MAX_WINDOW_BITS))?, own_inflater })
    }

    /// Whether to try. zlib has no 8-bit window, so a peer that asks for one gets plain messages.
    #[inline]
    pub(super) fn suits(&self, message: &[u8]) -> bool {
        message.len() >= MIN_COMPRESSED_BYTES && self.window_bits > 8
    }

    /// Compresses `message` into the empty `output`. Returns whether that made it smaller.
    pub(super) fn compress(&self, message: &[u8], output: &mut Vec<u8>) -> bool {
        let deflaters = DEFLATERS.get();
        let mut deflaters = deflaters.borrow_mut();
        let deflater = deflaters[usize::from(self.window_bits - 9)]
            .get_or_insert_with(|| Compress::new_with_window_bits(LEVEL, false, self.window_bits));
        output.reserve(message.len());
        let is_done = deflater.compress_vec(message, output, FlushCompress::Sync).is_ok();
        let is_smaller = is_done && deflater.total_in() == message.len() as u64 && output.len() < message.len();
        deflater.reset();
        output.truncate(output.len().saturating_sub(TAIL.len()));
        is_smaller
    }

    /// Decompresses a whole message into the empty `output`, and stops as soon as it is past `max` bytes, or past what
    /// `reservation` can grow to.
    pub(super) fn decompress(
        &mut self,
        message: &[u8],
        output: &mut Vec<u8>,
        max: usize,
        reservation: &mut Reservation,
    ) -> Result<(), Violation> {
        match &mut self.own_inflater {
            Some(inflater) => inflate(inflater, message, output, max, reservation),
            None => {
                let inflater = INFLATER.get();
                inflater.borrow_mut().reset(false);
                inflate(&mut inflater.borrow_mut(), message, output, max, reservation)
            }
        }
    }
}

fn inflate(
    inflater: &mut Decompress,
    message: &[u8],
    output: &mut Vec<u8>,
    max: usize,
    reservation: &mut Reservation,
) -> Result<(), Violation> {
    for mut input in [message, &TAIL] {
        while !input.is_empty() || output.len() == output.capacity() {
            if output.len() == output.capacity() {
                output.reserve_exact(output.len().max(4096).min((max - output.len()).saturating_add(1)));
            }
            let before = inflater.total_in();
            let status = inflater.decompress_vec(input, output, FlushDecompress::Sync);
            // This comes first, since how far the inflater gets past `max` depends on the vector's spare room.
            if output.len() > max {
                return Err(Violation::too_large(max));
            }
            reservation.resize(output.len())?;
            let status = status.map_err(|_| Violation::invalid_data("a compressed WebSocket message is corrupt"))?;
            input = &input[(inflater.total_in() - before) as usize..];
            // A sender may end a block with the final bit, after which a new stream starts.
            if status == Status::StreamEnd {
                inflater.reset(false);
                if input.is_empty() {
                    return Ok(());
                }
            }
        }
    }
    Ok(())
}
