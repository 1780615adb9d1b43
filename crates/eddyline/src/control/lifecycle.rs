//! The states of a channel's two directions, and the table of transitions between them.

/// How far a channel's input has got. It only moves down this list.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum InputState {
    /// Input is decoded as it arrives.
    Open,
    /// The server is shutting down, and the input will end as soon as it is between messages.
    Stopping,
    /// The application has had [`Event::EndOfInput`](crate::Event::EndOfInput).
    Ended,
    /// The channel is closing. Input is discarded, except by a handshake that has to finish first.
    Closing,
    /// The channel is closing because of an error. All input is discarded.
    Failed,
    /// The channel was aborted, so the socket closes without waiting for the peer.
    Aborted,
    /// The socket has closed.
    Closed,
}

/// How far a channel's output has got. It only moves down this list, and ends as `Finished` or `Aborted`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum OutputState {
    /// Anyone can write.
    Open,
    /// The output is ending. Handles are refused, and the application can write a last message.
    Ending,
    /// The application's writes are dropped. Handlers write what they hold, and their farewells.
    Flushing,
    /// All handlers have finished, and the last bytes are going to the kernel.
    Draining,
    /// The kernel has taken everything, and then the end of the stream.
    Finished,
    /// What had not been sent is lost.
    Aborted,
}

/// What moves a channel from one state to the next.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Trigger {
    /// The application passed on `Event::Shutdown`.
    Shutdown,
    /// The application is being given `Event::EndOfInput`.
    EndOfInput,
    CloseOutput,
    Close,
    Fail,
    Abort,
    /// The application has written its last message, or one of its messages could not be encoded.
    ApplicationFinished,
    HandlersFinished,
    AllSent,
    SocketClosed,
}

impl InputState {
    pub(super) fn after(self, trigger: Trigger) -> Self {
        use {InputState::*, Trigger as T};
        match (self, trigger) {
            (Open, T::Shutdown) => Stopping,
            (Open | Stopping, T::EndOfInput) => Ended,
            (Open | Stopping | Ended, T::Close) => Closing,
            (Open | Stopping | Ended | Closing, T::Fail) => Failed,
            (Open | Stopping | Ended | Closing | Failed, T::Abort) => Aborted,
            (_, T::SocketClosed) => Closed,
            (unchanged, _) => unchanged,
        }
    }
}

impl OutputState {
    pub(super) fn after(self, trigger: Trigger) -> Self {
        use {OutputState::*, Trigger as T};
        match (self, trigger) {
            (Open, T::CloseOutput | T::Close | T::Fail) => Ending,
            (Open | Ending, T::ApplicationFinished) => Flushing,
            (Ending | Flushing, T::HandlersFinished) => Draining,
            (Draining, T::AllSent) => Finished,
            (Open | Ending | Flushing | Draining, T::Abort | T::SocketClosed) => Aborted,
            (unchanged, _) => unchanged,
        }
    }

    /// Whether the output has been told to end and still has bytes to send.
    #[inline]
    pub(crate) fn is_winding_down(self) -> bool {
        matches!(self, Self::Ending | Self::Flushing | Self::Draining)
    }

    /// Whether nothing more will ever be sent.
    #[inline]
    pub(crate) fn is_over(self) -> bool {
        matches!(self, Self::Finished | Self::Aborted)
    }
}
