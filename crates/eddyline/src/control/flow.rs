//! Stopping and restarting a channel's input.

use std::time::Instant;

use super::{Control, Due, Facts, InputState, Stops};

/// What a channel does about its input while its own output is backed up.
///
/// It depends on the role, because two peers that both paused would wait for each other for ever.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backpressure {
    /// Stop reading until the backlog has drained. Accepted channels start so.
    PauseReading,
    /// Read on; only the hard limit bounds the backlog. Clients start so.
    KeepReading,
}

/// Input.
impl Control {
    /// Stops decoding, from the very next message, until every guard has been dropped. After a little read-ahead the
    /// socket is left unread too, so that TCP pushes back on the peer. The end of input also waits, so a pause keeps a
    /// channel open for a reply that takes time.
    #[inline]
    pub fn pause(&self) -> Pause {
        self.add_pause();
        Pause(self.clone())
    }

    /// Whether decoding has stopped: for a pause, the backlog, an edit or a close. A handler that makes many messages
    /// in one call should stop when this says so, and go on in `woken`.
    #[inline]
    pub fn is_paused(&self) -> bool {
        !self.0.stops.is_empty()
    }

    /// When the peer last sent input that a pause kept from the handlers. While the socket is left unread there is no
    /// telling, and this is the present. A handler that watches for a silent peer counts it as activity, since the
    /// pause is not the peer's doing.
    pub fn last_withheld(&self) -> Option<Instant> {
        if self.0.facts.any(Facts::SOCKET_UNREAD) { Some(self.recent_time()) } else { self.0.last_withheld.get() }
    }

    /// Goes on feeding the socket's bytes to the lowest handlers, in spite of pauses and closing, while the guard
    /// exists. It is for a handshake that has to finish before any output can leave.
    pub fn keep_reading(&self) -> KeepReading {
        self.0.insistent_readers.set(self.0.insistent_readers.get() + 1);
        self.0.request(Due::RESUME);
        KeepReading(self.clone())
    }

    /// Goes on offering unread bytes to decoders, in spite of pauses and the backlog, while the guard exists. It is for a
    /// codec that has to answer its peer's heartbeats while the application is busy.
    ///
    /// That codec must pass up no message while [`is_paused`](Self::is_paused). It must also drop the guard once it has
    /// left many bytes unread, since a handler below it, such as TLS, would otherwise go on feeding it more.
    pub fn look_ahead(&self) -> LookAhead {
        self.0.look_aheads.set(self.0.look_aheads.get() + 1);
        self.0.request(Due::RESUME);
        LookAhead(self.clone())
    }

    /// Has the unread bytes offered again, after the current call, as far as pauses and
    /// [`keep_reading`](Self::keep_reading) allow. It is for a handler that left them for a reason of its own.
    pub fn offer_again(&self) {
        self.0.request(Due::RESUME);
    }

    /// Changes what the channel does about its input while it is unwritable.
    pub fn set_backpressure(&self, backpressure: Backpressure) {
        match backpressure {
            Backpressure::PauseReading => {
                self.0.facts.clear(Facts::KEEPS_READING_WHEN_UNWRITABLE);
                if self.0.facts.any(Facts::UNWRITABLE) {
                    self.0.stops.set(Stops::BACKLOG);
                }
            }
            Backpressure::KeepReading => {
                self.0.facts.set(Facts::KEEPS_READING_WHEN_UNWRITABLE);
                self.0.lift(Stops::BACKLOG);
            }
        }
    }

    #[inline]
    pub(crate) fn add_pause(&self) {
        self.0.pauses.set(self.0.pauses.get() + 1);
        self.0.stops.set(Stops::PAUSED);
    }

    /// Undoes [`add_pause`](Self::add_pause) for a caller that will offer the unread bytes itself.
    #[inline]
    pub(crate) fn remove_pause_quietly(&self) {
        self.0.pauses.set(self.0.pauses.get() - 1);
        if self.0.pauses.get() == 0 {
            self.0.stops.clear(Stops::PAUSED);
        }
    }

    #[inline]
    pub(crate) fn remove_pause(&self) {
        self.0.pauses.set(self.0.pauses.get() - 1);
        if self.0.pauses.get() == 0 {
            self.0.lift(Stops::PAUSED);
        }
    }

    #[inline]
    pub(crate) fn may_decode(&self, is_lowest: bool) -> bool {
        !self.is_paused() || (self.insists(is_lowest) && !self.0.stops.any(Stops::EDIT))
    }

    /// Whether decoders are to see the unread bytes, even if they may only look at them.
    #[inline]
    pub(crate) fn may_offer(&self, is_lowest: bool) -> bool {
        self.may_decode(is_lowest) || (self.0.look_aheads.get() > 0 && !self.0.stops.any(Stops::EDIT | Stops::CLOSING))
    }

    pub(crate) fn discards_input(&self, is_lowest: bool) -> bool {
        self.0.stops.any(Stops::CLOSING) && !self.insists(is_lowest)
    }

    #[inline]
    fn insists(&self, is_lowest: bool) -> bool {
        is_lowest && self.0.insistent_readers.get() > 0 && self.0.input() < InputState::Failed
    }
}

/// Keeps a channel from decoding until it is dropped. See [`Control::pause`].
#[derive(Debug)]
#[must_use = "the channel resumes when the guard is dropped"]
pub struct Pause(Control);

impl Drop for Pause {
    #[inline]
    fn drop(&mut self) {
        self.0.remove_pause();
    }
}

/// See [`Control::keep_reading`].
#[derive(Debug)]
#[must_use = "pauses apply again when the guard is dropped"]
pub struct KeepReading(Control);

impl Drop for KeepReading {
    fn drop(&mut self) {
        let readers = &self.0.0.insistent_readers;
        readers.set(readers.get() - 1);
    }
}

/// See [`Control::look_ahead`].
#[derive(Debug)]
#[must_use = "pauses hide input again when the guard is dropped"]
pub struct LookAhead(Control);

impl Drop for LookAhead {
    fn drop(&mut self) {
        self.0.0.look_aheads.update(|count| count - 1);
    }
}
