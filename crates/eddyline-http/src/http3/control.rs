//! The one-way streams, on which each side says what concerns the whole connection.

use bytes::Bytes;
use eddyline::memory::pool;
use eddyline_quic::raw::{Dir, ReadEnd, StreamId, Streams};

use super::frame::{Frame, FrameReader, kind, put_frame, put_number, take_number};
use super::{Violation, code};

/// A client needs three, and may open others of types that mean nothing.
pub(crate) const MAX_ONE_WAY_STREAMS: u32 = 8;
const MAX_FRAME_BYTES: usize = 4 << 10;

/// The types of stream.
const CONTROL: u64 = 0;
const PUSH: u64 = 1;
const QPACK_ENCODER: u64 = 2;
const QPACK_DECODER: u64 = 3;

const MAX_FIELD_SECTION_SIZE: u64 = 6;
const ENABLE_CONNECT_PROTOCOL: u64 = 8;
/// The only instruction that an encoder has without a dynamic table.
const SET_CAPACITY_TO_ZERO: u8 = 0x20;
/// The most bytes that follow the first in one of QPACK's numbers, which have up to 62 bits.
const MAX_NUMBER_TAIL_BYTES: usize = 9;

pub(super) struct ControlStreams {
    own: StreamId,
    /// What the server's control stream has had no room for.
    unsent: Bytes,
    incoming: Vec<Incoming>,
    frames: FrameReader,
    has_settings: bool,
    /// The client's last `MAX_PUSH_ID`, which may only rise, and its last `GOAWAY`, which may only fall. Both are about
    /// pushes, which the server never makes.
    push_limits: (u64, u64),
}

/// One of the client's streams.
struct Incoming {
    id: StreamId,
    kind: Option<u64>,
    /// The start of its type or of a frame.
    partial: Box<[u8]>,
}

impl ControlStreams {
    /// Opens the server's control stream, and sends its settings.
    pub(super) fn open(streams: &Streams, max_head_bytes: usize) -> Option<Self> {
        let (own, frames) = (streams.open(Dir::Uni)?, FrameReader::default());
        let (unsent, push_limits) = (vec![CONTROL as u8].into(), (0, u64::MAX));
        let mut this = Self { own, unsent, incoming: Vec::new(), frames, has_settings: false, push_limits };
        this.send(
            kind::SETTINGS,
            &[MAX_FIELD_SECTION_SIZE, max_head_bytes as u64, ENABLE_CONNECT_PROTOCOL, 1],
            streams,
        );
        Some(this)
    }

    /// Tells the client that the request with this QUIC id, and any later one, will not be served.
    pub(super) fn go_away(&mut self, first_refused: u64, streams: &Streams) {
        self.send(kind::GOAWAY, &[first_refused], streams);
    }

    fn send(&mut self, kind: u64, numbers: &[u64], streams: &Streams) {
        let mut bytes = self.unsent.to_vec();
        put_frame(kind, &mut bytes, |payload| numbers.iter().for_each(|&number| put_number(number, payload)));
        self.unsent = bytes.into();
        self.flush(streams);
    }

    pub(super) fn flush(&mut self, streams: &Streams) {
        _ = streams.write(self.own, &mut self.unsent);
    }

    pub(super) fn accept(&mut self, id: StreamId, streams: &Streams) -> Result<(), Violation> {
        self.incoming.push(Incoming { id, kind: None, partial: Box::default() });
        self.receive(id, streams)
    }

    /// Acts on what has arrived on one of the client's streams.
    pub(super) fn receive(&mut self, id: StreamId, streams: &Streams) -> Result<(), Violation> {
        let Some(place) = self.incoming.iter().position(|stream| stream.id == id) else { return Ok(()) };
        let (mut stream, mut input) = (self.incoming.swap_remove(place), pool::take());
        input.extend_from_slice(&stream.partial);
        let has_ended = streams.read(id, &mut input, usize::MAX) != ReadEnd::Blocked;
        let mut rest = &input[..];
        stream.kind = stream.kind.or_else(|| take_number(&mut rest));
        match stream.kind {
            None if has_ended => return Ok(()),
            None => {}
            Some(kind) if kind == PUSH || self.incoming.iter().any(|other| other.kind == Some(kind)) => {
                return Err(Violation::new(
                    code::STREAM_CREATION_ERROR,
                    "a one-way stream is one too many of its type",
                ));
            }
            Some(CONTROL) => self.read_frames(&mut rest)?,
            Some(QPACK_ENCODER) if rest.iter().any(|&byte| byte != SET_CAPACITY_TO_ZERO) => {
                return Err(Violation::new(code::QPACK_ENCODER_STREAM_ERROR, "no dynamic table was allowed"));
            }
            Some(QPACK_ENCODER) => rest = &[],
            Some(QPACK_DECODER) => skip_cancellations(&mut rest)?,
            Some(_) => {
                streams.stop(id, code::STREAM_CREATION_ERROR);
                return Ok(());
            }
        }
        if has_ended {
            return Err(closed_critical_stream());
        }
        stream.partial = rest.into();
        self.incoming.push(stream);
        pool::give_back(input);
        Ok(())
    }

    fn read_frames(&mut self, input: &mut &[u8]) -> Result<(), Violation> {
        while let Some(frame) = self.frames.next(input, MAX_FRAME_BYTES) {
            match (frame, std::mem::replace(&mut self.has_settings, true)) {
                (Frame::Whole { kind: kind::SETTINGS, payload }, false) => check_settings(payload)?,
                (Frame::TooLong { kind: kind::SETTINGS }, false) => {
                    return Err(Violation::new(code::EXCESSIVE_LOAD, "the settings are longer than 4096 bytes"));
                }
                (_, false) => return Err(Violation::new(code::MISSING_SETTINGS, "the settings must come first")),
                (Frame::Unknown, _) => {}
                (Frame::Whole { kind: kind @ (kind::GOAWAY | kind::MAX_PUSH_ID), mut payload }, _) => {
                    let id = take_number(&mut payload).filter(|_| payload.is_empty()).ok_or_else(wrong_length)?;
                    match &mut self.push_limits {
                        (max_push_id, _) if kind == kind::MAX_PUSH_ID && id >= *max_push_id => *max_push_id = id,
                        (_, go_away) if kind == kind::GOAWAY && id <= *go_away => *go_away = id,
                        _ => return Err(Violation::new(code::ID_ERROR, "a limit on pushes has moved the wrong way")),
                    }
                }
                (Frame::TooLong { kind: kind::GOAWAY | kind::MAX_PUSH_ID }, _) => return Err(wrong_length()),
                (Frame::Whole { kind: kind::CANCEL_PUSH, .. }, _) => {
                    return Err(Violation::new(code::ID_ERROR, "a push was cancelled that was never promised"));
                }
                _ => return Err(Violation::new(code::FRAME_UNEXPECTED, "the control stream has a frame out of place")),
            }
        }
        Ok(())
    }
}

/// None of a client's settings changes what the server sends.
fn check_settings(mut payload: &[u8]) -> Result<(), Violation> {
    let mut seen = Vec::new();
    while !payload.is_empty() {
        let (name, value) = take_number(&mut payload).zip(take_number(&mut payload)).ok_or_else(wrong_length)?;
        if matches!(name, 0 | 2..=5) || seen.contains(&name) {
            return Err(Violation::new(code::SETTINGS_ERROR, "a setting is repeated, or belongs to HTTP/2"));
        }
        if name == ENABLE_CONNECT_PROTOCOL && value > 1 {
            return Err(Violation::new(code::SETTINGS_ERROR, "a setting that is on or off has another value"));
        }
        seen.push(name);
    }
    Ok(())
}

/// Takes the whole instructions of a client's QPACK decoder. It may say that it has cancelled a stream, which needs no
/// action. Its other instructions acknowledge the use of a dynamic table, and the server has none.
fn skip_cancellations(input: &mut &[u8]) -> Result<(), Violation> {
    loop {
        *input = match *input {
            [] => return Ok(()),
            [0x40..0x7f, rest @ ..] => rest,
            // The stream's id goes on to the first byte whose top bit is clear.
            [0x7f, rest @ ..] => match rest.iter().take(MAX_NUMBER_TAIL_BYTES).position(|&byte| byte < 0x80) {
                Some(last) => &rest[last + 1..],
                None if rest.len() < MAX_NUMBER_TAIL_BYTES => return Ok(()),
                None => return Err(Violation::new(code::QPACK_DECODER_STREAM_ERROR, "a stream's id is too large")),
            },
            _ => return Err(Violation::new(code::QPACK_DECODER_STREAM_ERROR, "no dynamic table was used")),
        };
    }
}

pub(super) fn closed_critical_stream() -> Violation {
    Violation::new(code::CLOSED_CRITICAL_STREAM, "a stream that the connection needs was closed")
}

fn wrong_length() -> Violation {
    Violation::new(code::FRAME_ERROR, "a frame has the wrong length for its type")
}
