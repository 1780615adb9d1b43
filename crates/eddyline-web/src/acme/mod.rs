//! Certificates from an authority such as Let's Encrypt, by the ACME protocol (RFC 8555).
//!
//! Each host has a certificate of its own, so one wrong DNS record holds up no other host. A [`Keeper`] task for each
//! host compares the [storage] with the clock, and places an [order] when one is due. What it decides by is on the
//! disk, which is why a restart or a reload orders nothing anew.

mod challenges;
mod failures;
mod keeper;
mod order;
mod plan;
mod storage;
mod transport;

use std::collections::HashMap;
use std::rc::Rc;

use eddyline::net::ServerHandle;
use eddyline::task::{self, JoinHandle};
use eddyline_tls::CertificateStore;
use futures_lite::FutureExt;

pub(crate) use self::challenges::Challenges;
pub use self::failures::{CertificateFailure, certificate_failures};
use self::keeper::{Keeper, Shared};
pub(crate) use self::plan::{Plan, Settings};

/// Keeps a server's certificates current, across reloads. Its tasks run on the loop that calls [`apply`](Self::apply).
pub(crate) struct Acme {
    server: ServerHandle,
    shared: Rc<Shared>,
    keepers: HashMap<String, JoinHandle<()>>,
}

impl Acme {
    /// New certificates go to `certificates`, and `server` must answer `challenges`. The tasks end when it stops.
    pub(crate) fn new(server: ServerHandle, certificates: CertificateStore, challenges: Challenges) -> Self {
        Self { server, shared: Rc::new(Shared::new(certificates, challenges)), keepers: HashMap::new() }
    }

    /// Changes to the hosts of `plan`. An order that is under way for one of them goes on.
    ///
    /// It adds what is known for those hosts to `next`, which is about to replace the server's certificates.
    pub(crate) fn apply(&mut self, plan: Option<&Plan>, next: &CertificateStore) {
        let mut previous = std::mem::take(&mut self.keepers);
        for (host, stored) in plan.iter().flat_map(|plan| &plan.hosts) {
            let (keeper, served) = (previous.remove(host), self.shared.certificates.get(host));
            // A running keeper may have renewed the certificate since the plan read it.
            let identity = if keeper.is_some() { served.or(stored.clone()) } else { stored.clone().or(served) };
            identity.into_iter().for_each(|identity| next.insert_for(host, identity));
            self.keepers.insert(host.clone(), keeper.unwrap_or_else(|| self.start_keeper(host)));
        }
        previous.into_values().for_each(JoinHandle::abort);
        self.shared.change_authority(plan.map(|plan| plan.authority.clone()));
    }

    fn start_keeper(&self, host: &str) -> JoinHandle<()> {
        let (keeper, server) = (Keeper::new(host.to_owned(), self.shared.clone()), self.server.clone());
        task::spawn_background(async move { server.stopping().or(keeper.run()).await })
    }
}
