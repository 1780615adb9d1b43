//! permessage-deflate: agreeing on it, and using it.
//!
//! Each message that we send is compressed on its own, and a server asks its clients to do the same. So a loop needs one
//! deflater and one inflater, not 400 KiB for each connection, and no message can reveal another through its size.

use std::cell::{Cell, RefCell};
use std::sync::LazyLock;

use eddyline::channel::Reservation;
use eddyline::event_loop::PerLoop;
use eddyline::memory::pool;
use flate2::{Compress, Compression, Decompress, FlushCompress, FlushDecompress, Status};

use super::assembly::Assembly;
use super::frame::Violation;

const NAME: &str = "permessage-deflate";
pub(super) const CLIENT_OFFER: &str = "permessage-deflate; client_no_context_takeover; client_max_window_bits";

/// Below this, a message on its own seldom shrinks enough to pay for resetting the deflater.
const MIN_COMPRESSED_BYTES: usize = 512;
/// Compression runs on the loop, so it is tuned for speed.
const LEVEL: Compression = Compression::new(2);
const MAX_WINDOW_BITS: u8 = 15;
/// The inflater is given this much at a time, which makes at most about a thousand times as much.
const STEP_BYTES: usize = 2 << 10;
/// What a flush ends with. Senders leave it out, and receivers put it back.
const TAIL: [u8; 4] = [0, 0, 0xff, 0xff];

/// By window size, from 9 bits up.
static DEFLATERS: LazyLock<PerLoop<RefCell<[Option<Compress>; 7]>>> = LazyLock::new(PerLoop::default);
/// It is missing while a long message has it, and another is then made.
static INFLATER: LazyLock<PerLoop<Cell<Option<Box<Decompress>>>>> = LazyLock::new(PerLoop::default);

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

    /// Goes on with a message until it is whole, which it returns, or about `allowance` bytes have been read or written.
    /// It fails as soon as the message is past `max` bytes, or past what its reservation can grow to.
    pub(super) fn decompress(
        &mut self,
        message: &mut Inflation,
        max: usize,
        allowance: &mut usize,
    ) -> Result<bool, Violation> {
        if let Some(inflater) = &mut self.own_inflater {
            return message.advance(inflater, max, allowance);
        }
        let shared = INFLATER.get();
        let mut inflater =
            message.inflater.take().or_else(|| shared.take()).unwrap_or_else(|| Box::new(Decompress::new(false)));
        if message.read_bytes == 0 {
            inflater.reset(false);
        }
        let outcome = message.advance(&mut inflater, max, allowance);
        if matches!(outcome, Ok(false)) {
            message.inflater = Some(inflater)
        } else {
            shared.set(Some(inflater))
        }
        outcome
    }
}

/// A message that is being decompressed, perhaps over several turns of the loop.
pub(super) struct Inflation {
    pub(super) compressed: Assembly,
    /// How much has been read of the message and then of [`TAIL`].
    read_bytes: usize,
    pub(super) output: Vec<u8>,
    reservation: Reservation,
    /// The loop's inflater, between turns.
    inflater: Option<Box<Decompress>>,
}

impl Inflation {
    pub(super) fn new(compressed: Assembly, reservation: Reservation) -> Self {
        Self { compressed, read_bytes: 0, output: pool::take(), reservation, inflater: None }
    }

    fn advance(&mut self, inflater: &mut Decompress, max: usize, allowance: &mut usize) -> Result<bool, Violation> {
        let (message, output) = (&self.compressed.bytes, &mut self.output);
        while *allowance > 0 {
            let rest = message.get(self.read_bytes..).filter(|rest| !rest.is_empty());
            let rest = rest.unwrap_or_else(|| &TAIL[self.read_bytes - message.len()..]);
            if output.len() == output.capacity() {
                output.reserve_exact(output.len().max(4096).min((max - output.len()).saturating_add(1)));
            }
            let (read_before, written_before) = (inflater.total_in(), output.len());
            let status = inflater.decompress_vec(&rest[..rest.len().min(STEP_BYTES)], output, FlushDecompress::Sync);
            // This comes first, since how far the inflater gets past `max` depends on the vector's spare room.
            if output.len() > max {
                return Err(Violation::too_large(max));
            }
            self.reservation.resize(output.len())?;
            let status = status.map_err(|_| Violation::invalid_data("a compressed WebSocket message is corrupt"))?;
            let read = (inflater.total_in() - read_before) as usize;
            self.read_bytes += read;
            *allowance = allowance.saturating_sub(read + output.len() - written_before);
            // A sender may end a block with the final bit, after which a new stream starts.
            if status == Status::StreamEnd {
                inflater.reset(false);
            }
            let is_at_end = self.read_bytes == message.len() + TAIL.len();
            let has_ended = status == Status::StreamEnd && (is_at_end || self.read_bytes == message.len());
            if has_ended || (is_at_end && output.len() < output.capacity()) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

impl Drop for Inflation {
    fn drop(&mut self) {
        pool::give_back(std::mem::take(&mut self.output));
    }
}
