//! A server whose listeners are added and removed while it runs.
//!
//! Each listener is a small server of its own, a *member*, so closing one drains exactly its connections. The members
//! share the loops, the cap on connections and the input budget. One more handle, the *whole*, stands for them all.

use std::cell::RefCell;
use std::io;
use std::rc::Rc;
use std::sync::Arc;

use futures_lite::FutureExt;

use super::server::{Listen, no_streams};
use super::udp::listener::UdpPlan;
use super::{Endpoint, Protocol, Server, ServerHandle, Shape, StopDelay, StopGuard, UdpProtocol, run_until_signalled};
use crate::task;

/// Adds listeners to a running server. [`Server::run_set`] and [`Server::listen_set`] provide it, and it stays on the
/// server's own loop.
///
/// ```no_run
/// use eddyline::{Pipeline, Server};
///
/// let echo = || Pipeline::new().handle(|input, channel| channel.write(input.take_all()));
/// Server::unbound().run_set(async move |set| {
///     let old = set.add("127.0.0.1:7000", echo).await?;
///     set.add("127.0.0.1:7001", echo).await?;
///     old.shutdown(); // Closes port 7000, and lets its connections finish.
///     Ok(())
/// })?;
/// # std::io::Result::Ok(())
/// ```
#[derive(Clone)]
pub struct ListenerSet(Rc<Shared>);

crate::opaque_debug!(ListenerSet);

struct Shared {
    whole: ServerHandle,
    shape: Shape,
    members: RefCell<Vec<ServerHandle>>,
}

impl Server {
    /// Like [`run`](Self::run), for an [`unbound`](Self::unbound) server. `start` adds the first listeners, and may keep
    /// the set to add others later. The server is ready once `start` has returned.
    ///
    /// # Errors
    ///
    /// As for `run`, or if `start` fails or adds no listener.
    pub fn run_set(self, start: impl AsyncFnOnce(ListenerSet) -> io::Result<()> + 'static) -> io::Result<()> {
        let deadline = self.drain_deadline();
        self.main_loop()?.block_on(run_until_signalled(self.listen_set(start), deadline))?
    }

    /// Like [`run_set`](Self::run_set), with the current loop as the server's own. The handle counts the connections of
    /// all listeners and shuts them all down. Its addresses are those that `start` added.
    pub async fn listen_set(
        mut self,
        start: impl AsyncFnOnce(ListenerSet) -> io::Result<()>,
    ) -> io::Result<ServerHandle> {
        if self.has_listeners() || self.on_bound.is_some() {
            let message = "a server with a set of listeners has no address of its own, and no `on_bound`";
            return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
        }
        let shape = self.choose_shape()?;
        let guard = StopGuard::new(self.settings, None);
        let whole = guard.server.clone();
        let set = ListenerSet(Rc::new(Shared { whole: whole.clone(), shape, members: RefCell::default() }));
        let started = start(set.clone()).await;
        let members = set.0.members.borrow();
        let all = |addresses: fn(&ServerHandle) -> &[_]| members.iter().flat_map(addresses).cloned().collect();
        let started = started.and_then(|()| if members.is_empty() { Err(no_listeners()) } else { Ok(()) });
        started.inspect_err(|_| whole.shutdown())?;
        whole.set_addresses(all(ServerHandle::addresses), all(ServerHandle::udp_addresses));
        whole.register();
        // The server runs on even while it has no listener.
        task::spawn(async move { guard.server.stopping().await });
        self.on_listening.into_iter().for_each(|callback| callback(&whole));
        Ok(whole)
    }
}

impl ListenerSet {
    /// The server as a whole, such as for ending a task when that stops.
    pub fn server(&self) -> &ServerHandle {
        &self.0.whole
    }

    /// Listens on `endpoint`. The handle has the address, and its [`shutdown`](ServerHandle::shutdown) closes this
    /// listener alone and drains its connections. Dropping the handle leaves the listener open.
    ///
    /// It waits only to look up a name, or as [`Server::when_taken`] says.
    ///
    /// # Errors
    ///
    /// If the address cannot be bound, or the server is shutting down.
    pub async fn add(&self, endpoint: impl Into<Endpoint>, protocol: impl Protocol) -> io::Result<ServerHandle> {
        let listen = Listen { address: endpoint.into().resolve().await?, protocol: None };
        self.start_member(|member| member.listeners.push(listen), protocol).await
    }

    /// Like [`add`](Self::add), for UDP.
    pub async fn add_udp(&self, endpoint: impl Into<Endpoint>, protocol: impl UdpProtocol) -> io::Result<ServerHandle> {
        let plan = UdpPlan { address: endpoint.into().resolve().await?, protocol: Arc::new(protocol) };
        self.start_member(|member| member.udp_listeners.push(plan), no_streams).await
    }

    async fn start_member(&self, plan: impl FnOnce(&mut Server), protocol: impl Protocol) -> io::Result<ServerHandle> {
        let whole = &self.0.whole;
        let delay = whole.delay_stop().filter(|_| !whole.is_stopping());
        let delay = delay.ok_or_else(|| io::Error::other("the server is shutting down"))?;
        let mut member = Server::member_of(whole).shape(self.0.shape.clone());
        plan(&mut member);
        let member = member.listen(protocol).await?;
        task::spawn(follow(member.clone(), whole.clone(), delay));
        let mut members = self.0.members.borrow_mut();
        members.retain(|other| !other.is_stopping());
        members.push(member.clone());
        Ok(member)
    }
}

/// Passes the whole's shutdown to a member and a member's failure to the whole, which cannot stop before the member.
async fn follow(member: ServerHandle, whole: ServerHandle, _delay: StopDelay) {
    whole.stopping().or(member.stopping()).await;
    member.shutdown();
    if let Some(error) = member.failure() {
        whole.fail(error);
    }
    member.stopped().await;
}

pub(super) fn no_listeners() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, "the server has no address to listen on")
}
