//! A shutdown that has been asked for, and how far it has got. `engine::persistence` takes its steps.

use std::time::Duration;

use super::Node;
use super::clients::Close;
use super::held::HeldReply;
use super::persistence::Persistence;
use crate::config::ShutdownOptions;

/// A request to stop.
#[derive(Debug, Default)]
pub(in crate::engine) struct Shutdown {
    pub(in crate::engine) options: ShutdownOptions,
    pub(in crate::engine) insistence: Insistence,
    pub(in crate::engine) step: ShutdownStep,
    /// Clients in `SHUTDOWN`, which hear only of a failure.
    pub(in crate::engine) clients: Vec<HeldReply>,
}

/// What follows if a shutdown cannot put the data on disk.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::engine) enum Insistence {
    /// The server serves on.
    #[default]
    GiveUp,
    /// It serves on, and tries again.
    Retry,
    /// It stops all the same, and reports a failure.
    Stop,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(in crate::engine) enum ShutdownStep {
    #[default]
    Asked,
    /// An attempt failed at this time.
    AwaitingRetry(Duration),
    /// Since this time, replicas are catching up to `offset` of their stream.
    AwaitingReplicas {
        offset: u64,
        since: Duration,
    },
    /// The append-only file is being synced up to `position`. `faults` is how many it had had before.
    Syncing {
        position: u64,
        faults: u64,
    },
    Saving,
    /// The threads that write files are finishing.
    Closing,
    Done,
}

impl Shutdown {
    /// Whether the server is certain to stop, and writes no more to its files.
    pub(in crate::engine) fn is_committed(&self) -> bool {
        matches!(self.step, ShutdownStep::Closing | ShutdownStep::Done)
    }
}

impl Persistence {
    /// Whether a shutdown has got as far as its snapshot.
    pub(in crate::engine) fn is_saving_to_stop(&self) -> bool {
        let step = self.shutdown.as_ref().map(|shutdown| shutdown.step);
        matches!(step, Some(ShutdownStep::Saving | ShutdownStep::Closing | ShutdownStep::Done))
    }

    /// Starts a shutdown, or starts the one that is under way again with other options.
    pub(in crate::engine) fn shut_down(&mut self, options: ShutdownOptions, insistence: Insistence) -> &mut Shutdown {
        let shutdown = self.shutdown.get_or_insert_default();
        shutdown.insistence = shutdown.insistence.max(insistence);
        let is_repeat = shutdown.options == options && !matches!(shutdown.step, ShutdownStep::AwaitingRetry(_));
        if !is_repeat && !shutdown.is_committed() {
            (shutdown.options, shutdown.step) = (options, ShutdownStep::Asked);
        }
        shutdown
    }
}

impl Node {
    /// Whether a shutdown with these options takes a snapshot.
    pub(in crate::engine) fn shutdown_saves(&self, options: ShutdownOptions) -> bool {
        let is_wanted = self.config.persistence.saves() || options.contains(ShutdownOptions::SAVE);
        is_wanted && self.config.persistence.uses_files && !options.contains(ShutdownOptions::NOSAVE)
    }

    /// Whether a shutdown with these options puts any data on disk.
    pub(in crate::engine) fn shutdown_writes(&self, options: ShutdownOptions) -> bool {
        self.config.persistence.is_append_only || self.shutdown_saves(options)
    }

    /// Tells the clients in `SHUTDOWN` that the server serves on.
    pub(in crate::engine) fn refuse_shutdown(&mut self) {
        for held in self.persistence.shutdown.iter_mut().flat_map(|shutdown| shutdown.clients.drain(..)) {
            self.clients.answer(held, self.now, |reply| reply.error("ERR Errors trying to SHUTDOWN. Check logs."));
        }
    }

    /// Stops the server after a panic in the middle of a write. A value may be half changed, in a way that the effect
    /// log cannot tell, so no client may see the data again and no snapshot may hold it. The files are still sound.
    #[cold]
    pub(in crate::engine) fn poison(&mut self) {
        tracing::error!("a command panicked in the middle of a write; stopping without a snapshot");
        (self.persistence.is_poisoned, self.persistence.holds_writes) = (true, true);
        self.persistence.shut_down(ShutdownOptions::NOSAVE | ShutdownOptions::NOW, Insistence::Stop);
        let open: Vec<_> = self.clients.open().map(|(client, _)| client).collect();
        open.into_iter().for_each(|client| self.clients.close(client, Close::Graceful));
    }
}
