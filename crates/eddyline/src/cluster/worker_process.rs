//! One worker process, as the primary sees it.

use std::cell::Cell;
use std::io;
use std::os::fd::OwnedFd;
use std::process::Command;
use std::rc::Rc;
use std::time::Duration;

use super::message::Message;
use super::report::Listing;
use crate::net::DescriptorSocket;
use crate::process::{self, Child};
use crate::time;

/// How long a worker may take to reach `Cluster::run`.
const START_TIMEOUT: Duration = Duration::from_secs(120);
/// How long past the server's shutdown deadline a worker may live.
const EXIT_ALLOWANCE: Duration = Duration::from_secs(5);

pub(super) struct WorkerProcess {
    pub(super) child: Child,
    channel: DescriptorSocket,
    is_stopping: Cell<bool>,
    /// The end to which it is to send its reports, until it has been given that.
    reports: Cell<Option<OwnedFd>>,
}

impl WorkerProcess {
    pub(super) fn spawn(command: &mut Command, index: usize) -> io::Result<Self> {
        let (child, channel) = process::spawn_with_channel(command)?;
        let listing = Listing::new(index, child.id());
        let reports = Cell::new(Some(listing.receive_reports()?));
        // The primary holds a dead worker until a successor serves, so the listing must end sooner than `Self` does.
        child.on_exit(move |_| drop(listing));
        Ok(Self { child, channel, is_stopping: Cell::new(false), reports })
    }

    /// Tells it about the listeners, and waits until it serves. If it fails to, it has exited.
    pub(super) async fn set_up(&self, setup: &[Message]) -> io::Result<()> {
        let ready = async {
            for message in setup {
                message.send(&self.channel).await?;
            }
            Message::Start(self.reports.take().map(Rc::new)).send(&self.channel).await?;
            Message::receive(&self.channel).await
        };
        let timed_out = match time::timeout(START_TIMEOUT, ready).await {
            Ok(Ok(Some(Message::Ready))) => return Ok(()),
            outcome => outcome.is_err(),
        };
        self.child.set_timeout(EXIT_ALLOWANCE);
        let (id, end) = (self.child.id(), self.end().await);
        Err(io::Error::other(if timed_out {
            format!("worker {id} was not serving after {START_TIMEOUT:?}")
        } else {
            format!("worker {id} ended before it was serving ({end})")
        }))
    }

    /// Whether it took the connection. An error means that it will take no more.
    pub(super) async fn offer(&self, connection: &Message) -> io::Result<bool> {
        if !self.is_stopping.get() {
            connection.send(&self.channel).await?;
            if let Some(answer) = Message::receive(&self.channel).await? {
                return Ok(matches!(answer, Message::Ready));
            }
        }
        Err(io::ErrorKind::BrokenPipe.into())
    }

    /// Sends it [`Message::Retire`] or [`Message::Stop`], and kills it if it outstays the deadline.
    pub(super) async fn stop(&self, order: Message, deadline: Duration) {
        if !self.is_stopping.replace(true) {
            self.child.set_timeout(deadline.saturating_add(EXIT_ALLOWANCE));
            // It fails only if the worker is leaving already.
            _ = order.send(&self.channel).await;
        }
    }

    /// Waits until it has exited, and says how.
    pub(super) async fn end(&self) -> String {
        self.child.wait().await.map_or_else(|error| error.to_string(), |status| status.to_string())
    }
}
