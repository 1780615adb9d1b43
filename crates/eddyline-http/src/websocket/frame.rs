//! The wire format of one frame: its header and its mask.

use std::cell::RefCell;
use std::sync::LazyLock;

use eddyline::Error;
use eddyline::channel::OverBudget;
use eddyline::event_loop::PerLoop;

use super::Close;

pub(super) const MAX_CONTROL_BYTES: usize = 125;

const FINAL: u8 = 0x80;
const COMPRESSED: u8 = 0x40;
const RESERVED: u8 = 0x30;
const MASKED: u8 = 0x80;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Opcode {
    Continuation = 0,
    Text = 1,
    Binary = 2,
    Close = 8,
    Ping = 9,
    Pong = 10,
}

impl Opcode {
    #[inline]
    pub(super) fn is_control(self) -> bool {
        self as u8 >= Self::Close as u8
    }
}

/// What is wrong with a peer's input, and the close code that says so.
pub(super) struct Violation(pub(super) Box<(u16, Error)>);

impl Violation {
    #[cold]
    pub(super) fn new(code: u16, error: Error) -> Self {
        Self(Box::new((code, error)))
    }

    #[cold]
    pub(super) fn protocol(problem: &'static str) -> Self {
        Self::new(Close::PROTOCOL_ERROR, Error::Malformed(problem))
    }

    #[cold]
    pub(super) fn invalid_data(problem: &'static str) -> Self {
        Self::new(Close::INVALID_DATA, Error::Malformed(problem))
    }

    #[cold]
    pub(super) fn too_large(max: usize) -> Self {
        Self::new(Close::TOO_LARGE, Error::other(format!("a WebSocket message exceeds the {max}-byte limit")))
    }
}

impl From<OverBudget> for Violation {
    #[cold]
    fn from(error: OverBudget) -> Self {
        Self::new(Close::TRY_AGAIN_LATER, error.into())
    }
}

#[derive(Clone, Copy)]
pub(super) struct Header {
    pub(super) opcode: Opcode,
    pub(super) is_final: bool,
    pub(super) is_compressed: bool,
    pub(super) mask: Option<Mask>,
    pub(super) len: u64,
}

impl Header {
    /// The header that `bytes` start with, once all of it is there, and the bytes behind it.
    #[inline]
    pub(super) fn parse(bytes: &[u8], must_be_masked: bool) -> Result<Option<(Self, &[u8])>, Violation> {
        let Some((&[first, second], rest)) = bytes.split_first_chunk() else { return Ok(None) };
        let opcode = match first & (RESERVED | 0x0f) {
            0 => Opcode::Continuation,
            1 => Opcode::Text,
            2 => Opcode::Binary,
            8 => Opcode::Close,
            9 => Opcode::Ping,
            10 => Opcode::Pong,
            _ => return Err(Violation::protocol("a WebSocket frame has a reserved bit or opcode")),
        };
        if (second & MASKED != 0) != must_be_masked {
            return Err(Violation::protocol("a WebSocket frame must be masked by a client, and only by a client"));
        }
        let (is_final, is_compressed, short_len) = (first & FINAL != 0, first & COMPRESSED != 0, second & !MASKED);
        if opcode.is_control() && (!is_final || is_compressed || usize::from(short_len) > MAX_CONTROL_BYTES) {
            return Err(Violation::protocol("a WebSocket control frame is fragmented, compressed or too long"));
        }
        let sized = match short_len {
            126 => rest.split_first_chunk().map(|(len, rest)| (u16::from_be_bytes(*len).into(), rest)),
            127 => rest.split_first_chunk().map(|(len, rest)| (u64::from_be_bytes(*len), rest)),
            len => Some((len.into(), rest)),
        };
        Ok(sized.and_then(|(len, rest)| {
            let header = Self { opcode, is_final, is_compressed, mask: None, len };
            if !must_be_masked {
                return Some((header, rest));
            }
            rest.split_first_chunk().map(|(mask, rest)| (Self { mask: Some(Mask(*mask)), ..header }, rest))
        }))
    }

    /// Writes the header into `room`, and gives the part that it filled.
    #[inline]
    pub(super) fn encode(self, room: &mut [u8; 14]) -> &[u8] {
        room[0] = self.opcode as u8 | (u8::from(self.is_final) * FINAL) | (u8::from(self.is_compressed) * COMPRESSED);
        let end = match self.len {
            0..=125 => {
                room[1] = self.len as u8;
                2
            }
            126..=0xffff => {
                room[1] = 126;
                room[2..4].copy_from_slice(&(self.len as u16).to_be_bytes());
                4
            }
            _ => {
                room[1] = 127;
                room[2..10].copy_from_slice(&self.len.to_be_bytes());
                10
            }
        };
        let Some(mask) = self.mask else { return &room[..end] };
        room[1] |= MASKED;
        room[end..end + 4].copy_from_slice(&mask.0);
        &room[..end + 4]
    }
}

#[derive(Clone, Copy)]
pub(super) struct Mask([u8; 4]);

impl Mask {
    /// A mask that nobody can predict, so that no payload can be made to look like HTTP to a proxy on the way.
    pub(super) fn random() -> Self {
        static UNUSED: LazyLock<PerLoop<RefCell<Vec<[u8; 4]>>>> = LazyLock::new(PerLoop::default);
        let unused = UNUSED.get();
        let mut unused = unused.borrow_mut();
        loop {
            match unused.pop() {
                Some(mask) => return Self(mask),
                None => unused.extend(random_bytes::<1024>().as_chunks::<4>().0),
            }
        }
    }

    /// Masks or unmasks `from` into the start of `into`.
    #[inline]
    pub(super) fn copy<'a>(self, from: &[u8], into: &'a mut [u8]) -> &'a [u8] {
        let into = &mut into[..from.len()];
        let (mask, (words, tail)) = (u32::from_ne_bytes(self.0), from.as_chunks());
        let (new_words, new_tail) = into.as_chunks_mut();
        for (new, word) in new_words.iter_mut().zip(words) {
            *new = (u32::from_ne_bytes(*word) ^ mask).to_ne_bytes();
        }
        for ((new, byte), mask) in new_tail.iter_mut().zip(tail).zip(self.0) {
            *new = byte ^ mask;
        }
        into
    }

    /// Masks or unmasks `from` onto the end of `buffer`, and gives the mask for the bytes that follow.
    pub(super) fn append(mut self, from: &[u8], buffer: &mut Vec<u8>) -> Self {
        let (mask, (words, tail)) = (u32::from_ne_bytes(self.0), from.as_chunks());
        buffer.reserve(from.len());
        buffer.extend(words.iter().flat_map(|word| (u32::from_ne_bytes(*word) ^ mask).to_ne_bytes()));
        buffer.extend(tail.iter().zip(self.0).map(|(byte, mask)| byte ^ mask));
        self.0.rotate_left(tail.len());
        self
    }
}

pub(super) fn random_bytes<const LEN: usize>() -> [u8; LEN] {
    let mut bytes = [0; LEN];
    getrandom::fill(&mut bytes).expect("the system has a source of random bytes");
    bytes
}
