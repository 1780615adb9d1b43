//! One end of a simulated connection. A sender writes straight into its peer's bounded inbox.

use std::collections::VecDeque;
use std::os::unix::fs::FileExt;
use std::{io, mem};

use super::world::{Id, Kind, World};
use crate::outgoing::{Outgoing, file_ended_early};
use crate::output::Piece;
use crate::sys::errors;
use crate::{Address, Close, Outcome, Output};

const INBOX_BYTES: usize = 64 << 10;

pub(super) struct Stream {
    link: Link,
    inbox: VecDeque<u8>,
    inbox_limit: usize,
    input: Input,
    outgoing: Option<Box<Outgoing>>,
    shut_down: bool,
}

enum Link {
    Dialling(Box<Address>),
    Peer(Id),
    /// The peer closed in good order. As on a real network, the first write to it seems to succeed.
    PeerClosed,
    /// The next write fails.
    Broken,
    /// The next step reports the reset.
    Reset,
    /// A failure has been reported.
    Dead,
}

#[derive(PartialEq)]
enum Input {
    Open,
    /// The end follows what is in the inbox.
    Ending,
    Ended,
}

impl Stream {
    pub(super) fn dialling(target: Address, inbox_limit: Option<usize>) -> Self {
        Self::new(Link::Dialling(Box::new(target)), inbox_limit)
    }

    pub(super) fn connected(peer: Id, inbox_limit: Option<usize>) -> Self {
        Self::new(Link::Peer(peer), inbox_limit)
    }

    fn new(link: Link, inbox_limit: Option<usize>) -> Self {
        let inbox_limit = inbox_limit.unwrap_or(INBOX_BYTES).max(1);
        Self { link, inbox: VecDeque::new(), inbox_limit, input: Input::Open, outgoing: None, shut_down: false }
    }

    fn end_input(&mut self) {
        if self.input == Input::Open {
            self.input = Input::Ending;
        }
    }
}

impl World {
    pub(super) fn send(&mut self, id: Id, output: Output) -> u64 {
        if output.is_empty() || matches!(self.stream(id).link, Link::Dead) {
            self.reports.abandon(output);
            return 0;
        }
        let stream = self.stream(id);
        assert!(stream.outgoing.is_none(), "a send is already under way");
        stream.outgoing = Some(Box::new(Outgoing::new(output)));
        // Like io_uring, sometimes take nothing until later.
        if self.random.chance(self.faults.short_writes) {
            self.schedule(id);
            return 0;
        }
        self.write(id)
    }

    pub(super) fn shutdown(&mut self, id: Id) {
        let stream = self.stream(id);
        assert!(stream.outgoing.is_none(), "shut down with a send under way");
        stream.shut_down = true;
        if let Link::Peer(peer) = stream.link {
            self.stream(peer).end_input();
            self.schedule(peer);
        }
    }

    pub(super) fn step_stream(&mut self, id: Id) {
        match &self.stream(id).link {
            Link::Dead => {}
            Link::Reset => self.fail(id, io::Error::from_raw_os_error(errors::ECONNRESET)),
            Link::Dialling(target) => {
                let target = Address::clone(target);
                let Some(peer) = self.dial(id, target) else {
                    return self.fail(id, io::Error::from_raw_os_error(errors::ECONNREFUSED));
                };
                self.stream(id).link = Link::Peer(peer);
                self.report(id, Outcome::Connected);
                self.schedule(id);
            }
            Link::Peer(_) | Link::PeerClosed | Link::Broken => {
                let sent = self.write(id);
                if sent > 0 {
                    self.report(id, Outcome::Sent(sent));
                }
                self.read(id);
            }
        }
    }

    /// As on a real network, closing with input unread resets the connection.
    pub(super) fn close_stream(&mut self, closed: Stream, how: Close) {
        self.abandon(closed.outgoing);
        let Link::Peer(peer) = closed.link else { return };
        let stream = self.stream(peer);
        stream.end_input();
        stream.link = if how == Close::Orderly && closed.inbox.is_empty() { Link::PeerClosed } else { Link::Reset };
        self.schedule(peer);
    }

    fn stream(&mut self, id: Id) -> &mut Stream {
        match &mut self.sockets[id].kind {
            Kind::Stream(stream) => stream,
            _ => panic!("socket {id} is not a connection"),
        }
    }

    fn abandon(&mut self, outgoing: Option<Box<Outgoing>>) {
        outgoing.into_iter().for_each(|outgoing| outgoing.abandon(&mut self.reports.spent));
    }

    fn fail(&mut self, id: Id, error: io::Error) {
        let outgoing = self.stream(id).outgoing.take();
        self.abandon(outgoing);
        let stream = self.stream(id);
        stream.inbox = VecDeque::new();
        if let Link::Peer(peer) = mem::replace(&mut stream.link, Link::Dead) {
            self.stream(peer).link = Link::Reset;
            self.schedule(peer);
        }
        self.report(id, Outcome::Failed(error));
    }

    fn write(&mut self, id: Id) -> u64 {
        let stream = self.stream(id);
        let Some(mut outgoing) = stream.outgoing.take() else { return 0 };
        let result = match stream.link {
            Link::Peer(peer) if !stream.shut_down => self.deliver(&mut outgoing, id, peer),
            Link::PeerClosed if !stream.shut_down => {
                stream.link = Link::Broken;
                let vanished = outgoing.pieces().map(Piece::len).sum::<u64>().min(INBOX_BYTES as u64);
                outgoing.advance(vanished, &mut self.reports.spent);
                self.schedule(id);
                Ok(vanished)
            }
            Link::Dialling(_) | Link::Reset | Link::Dead => Ok(0),
            _ => Err(io::Error::from_raw_os_error(errors::EPIPE)),
        };
        self.stream(id).outgoing = (!outgoing.is_empty()).then_some(outgoing);
        result.unwrap_or_else(|error| {
            self.fail(id, error);
            0
        })
    }

    /// Moves what fits into the peer's inbox. A full inbox schedules the sender when it is read.
    fn deliver(&mut self, outgoing: &mut Outgoing, id: Id, peer: Id) -> io::Result<u64> {
        let receiver = self.stream(peer);
        let room = (receiver.inbox_limit - receiver.inbox.len()) as u64;
        let fitting = outgoing.pieces().take(room as usize).map(Piece::len).sum::<u64>().min(room) as usize;
        let count = self.random.part_of(fitting, self.faults.short_writes);
        let inbox = &mut self.stream(peer).inbox;
        let mut left = count;
        for piece in outgoing.pieces() {
            let len = piece.len().min(left as u64) as usize;
            match piece {
                _ if len == 0 => break,
                Piece::Memory(bytes) => inbox.extend(&bytes[..len]),
                Piece::File { file, offset, .. } => {
                    let mut bytes = vec![0; len];
                    file.read_exact_at(&mut bytes, offset).map_err(|error| match error.kind() {
                        io::ErrorKind::UnexpectedEof => file_ended_early(),
                        _ => error,
                    })?;
                    inbox.extend(bytes);
                }
            }
            left -= len;
        }
        outgoing.advance(count as u64, &mut self.reports.spent);
        if count > 0 {
            self.schedule(peer);
        }
        if count < fitting {
            self.schedule(id);
        }
        Ok(count as u64)
    }

    fn read(&mut self, id: Id) {
        if !self.sockets[id].reading || matches!(self.stream(id).link, Link::Dead) {
            return;
        }
        let waiting = self.stream(id).inbox.len();
        if waiting == 0 {
            if self.stream(id).input == Input::Ending {
                self.stream(id).input = Input::Ended;
                self.report(id, Outcome::EndOfInput);
            }
            return;
        }
        if self.random.chance(self.faults.resets) {
            self.resets += 1;
            return self.fail(id, io::Error::from_raw_os_error(errors::ECONNRESET));
        }
        let len = self.random.part_of(waiting, self.faults.splits);
        let stream = self.stream(id);
        // Taking the whole inbox leaves an idle connection with no memory.
        let bytes: Vec<u8> =
            if len == waiting { mem::take(&mut stream.inbox).into() } else { stream.inbox.drain(..len).collect() };
        let more = len < waiting || stream.input == Input::Ending;
        if let Link::Peer(peer) = stream.link
            && self.stream(peer).outgoing.is_some()
        {
            self.schedule(peer);
        }
        if more {
            self.schedule(id);
        }
        self.report(id, Outcome::Received(bytes.into()));
    }
}
