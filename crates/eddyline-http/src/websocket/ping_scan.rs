//! Finding pings and the Close in input that a pause keeps from being decoded.
//!
//! A task that only writes, or that is busy, leaves its channel paused. Its peer still expects pongs. The frames stay in
//! the stream meanwhile, so the pause holds back messages as it does on any channel.

use eddyline::channel::{Control, LookAhead};

use super::frame::{Header, Opcode};

/// How far into the unread bytes pings are looked for. Past it the pause pushes back on the peer.
const MAX_SCANNED_BYTES: u64 = 64 << 10;

#[derive(Default)]
pub(super) struct PingScan {
    /// Has the unread bytes offered during the pause.
    guard: Option<LookAhead>,
    /// How many of the unread bytes belong to frames that have been scanned. They need not all have arrived.
    scanned: u64,
}

impl PingScan {
    pub(super) fn is_running(&self) -> bool {
        self.guard.is_some()
    }

    /// Starts if a pause has lasted until the flush, which spares a task that reads on at once any cost, or else stops.
    #[inline]
    pub(super) fn follow_pause(&mut self, channel: &Control) {
        if channel.is_paused() && self.scanned < MAX_SCANNED_BYTES && !channel.input_budget().is_tight() {
            self.guard.get_or_insert_with(|| channel.look_ahead());
        } else {
            self.guard = None;
        }
    }

    /// Whether the first unread frame has been scanned, and so answered if it is a ping.
    pub(super) fn has_passed_first_frame(&self) -> bool {
        self.scanned > 0
    }

    #[inline]
    pub(super) fn note_taken(&mut self, len: usize) {
        self.scanned = self.scanned.saturating_sub(len as u64);
    }

    /// The next ping or Close in `unread`, with its data. The first frame starts at `first_frame`.
    pub(super) fn next(
        &mut self,
        unread: &[u8],
        first_frame: u64,
        must_be_masked: bool,
    ) -> Option<(Opcode, Box<[u8]>)> {
        self.scanned = self.scanned.max(first_frame);
        while self.scanned < MAX_SCANNED_BYTES {
            let bytes = unread.get(self.scanned as usize..)?;
            let Ok(parsed) = Header::parse(bytes, must_be_masked) else {
                // The decoder reports the violation when it gets there, after the messages before it.
                self.scanned = u64::MAX;
                break;
            };
            let (header, rest) = parsed?;
            let is_sought = matches!(header.opcode, Opcode::Ping | Opcode::Close);
            let data = if is_sought { Some(rest.get(..header.len as usize)?) } else { None };
            self.scanned = header.len.saturating_add(self.scanned + (bytes.len() - rest.len()) as u64);
            if let Some(data) = data {
                let Some(mask) = header.mask else { return Some((header.opcode, data.into())) };
                let mut unmasked = Vec::new();
                mask.append(data, &mut unmasked);
                return Some((header.opcode, unmasked.into()));
            }
        }
        self.guard = None;
        None
    }
}
