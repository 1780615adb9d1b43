//! Reading the result of macOS's `sendfile`.

use std::io::{self, ErrorKind};

/// A send that fills the socket or is interrupted fails, and yet has sent `count` bytes, which must not be sent again.
pub(super) fn bytes_sent(result: io::Result<()>, count: usize) -> io::Result<usize> {
    match result {
        Err(error) if count == 0 || !matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
            Err(error)
        }
        _ => Ok(count),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_sent_before_the_socket_filled_are_counted() {
        let sent = |kind: ErrorKind, count| bytes_sent(Err(kind.into()), count).map_err(|error| error.kind());
        assert_eq!(sent(ErrorKind::WouldBlock, 700), Ok(700));
        assert_eq!(sent(ErrorKind::Interrupted, 700), Ok(700));
        assert_eq!(sent(ErrorKind::WouldBlock, 0), Err(ErrorKind::WouldBlock));
        assert_eq!(sent(ErrorKind::BrokenPipe, 700), Err(ErrorKind::BrokenPipe));
    }
}
