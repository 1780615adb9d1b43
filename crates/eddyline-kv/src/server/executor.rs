//! The engine on its loop: takes every loop's requests, routes the responses, and does the engine's chores.

use std::cell::RefCell;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::{Duration, Instant, UNIX_EPOCH};
use std::{io, mem};

use eddyline::event_loop::{self, Phase};
use eddyline::net::{ServerHandle, StopDelay};
use eddyline::pipeline::{Payload, Stream};
use eddyline::stage::{self, Stage};
use eddyline::time::{self, Timer};
use eddyline::{Channel, Error, mailbox};

use super::Shared;
use super::connection::{Connection, Connections};
use super::disk_threads;
use super::messages::{ConnectionId, OPENING_BYTES, Request, Requests, Responder, Responses};
use super::primary_link::PrimaryLink;
use super::transfers::Transfers;
use crate::engine::{ClientId, Engine, LazyFree, LookAhead, TICK};
use crate::resp::{Batch, Writer};

/// The most room that is set aside for replies before they are written.
const MAX_REPLY_HINT_BYTES: usize = 64 << 10;

/// One turn's requests from an I/O thread.
pub(super) struct Mail {
    /// The thread's number.
    pub(super) from: usize,
    pub(super) requests: Requests,
    pub(super) reply_to: mailbox::Sender<Vec<Responses>>,
}

pub(super) struct Executor {
    pub(super) engine: Engine,
    primary: PrimaryLink,
    /// Each loop that has connections. Without I/O threads there is only the executor's own.
    loops: Vec<ClientLoop>,
    /// For each client, its loop's index and its connection there.
    routes: Vec<(usize, ConnectionId)>,
    /// These two are empty between calls, and kept for their memory.
    reply: Writer,
    requests: Requests,
    /// The size of the last replies that were written in place.
    reply_hint: usize,
    lazy_free: Stage<LazyFree, ()>,
    /// When the loop has been asked to wake for the engine's next deadline.
    alarm: Option<Instant>,
    tick: Timer,
    transfers: Transfers,
}

#[derive(Default)]
struct ClientLoop {
    /// Each connection's client.
    clients: Vec<ClientId>,
    link: Link,
}

enum Link {
    Local(Connections),
    /// This turn's responses, and where to send them.
    Remote(Responses, Option<mailbox::Sender<Vec<Responses>>>),
}

impl Default for Link {
    fn default() -> Self {
        Self::Remote(Responses::default(), None)
    }
}

impl Link {
    #[inline]
    fn responder(&mut self) -> &mut dyn Responder {
        match self {
            Self::Local(connections) => connections,
            Self::Remote(responses, _) => responses,
        }
    }
}

impl Executor {
    /// Starts an engine on the current loop, with the data that its files hold. It lives until the server has stopped.
    pub(super) fn start(shared: &Arc<Shared>, server: &ServerHandle) -> io::Result<Rc<RefCell<Self>>> {
        let clock = || time::system_now().duration_since(UNIX_EPOCH).unwrap_or_default();
        let mut engine = Engine::new(shared.config.clone(), Box::new(clock), event_loop::seed);
        engine.open_files(shared.disk.clone(), disk_threads::workers())?;
        let lazy_free = stage::service("lazy-free").threads(1..=1).handle(drop);
        let executor = Rc::<RefCell<Self>>::new_cyclic(|executor| {
            let primary = PrimaryLink::new(executor.clone(), server.clone());
            let (executor, monitor) = (executor.clone(), shared.monitor.clone());
            let tick = time::with_fixed_delay(TICK, move |_| {
                let Some(executor) = executor.upgrade() else { return };
                executor.borrow_mut().engine.tick();
                monitor.refresh(&mut executor.borrow_mut().engine);
            });
            let (loops, routes, reply, requests, transfers) = Default::default();
            RefCell::new(Self {
                engine,
                primary,
                loops,
                routes,
                reply,
                requests,
                reply_hint: 0,
                lazy_free,
                alarm: None,
                tick,
                transfers,
            })
        });
        let (weak, mut guard) = (Rc::downgrade(&executor), StopGuard(server.clone(), server.delay_stop()));
        let before_sleep = event_loop::hook(Phase::Prepare, move |hook| {
            let Some(executor) = weak.upgrade() else { return hook.cancel() };
            let executor = &mut *executor.borrow_mut();
            executor.before_sleep();
            executor.start_transfers(&weak);
            if let Some(outcome) = executor.engine.shutdown_outcome() {
                guard.let_stop(outcome);
            }
        });
        before_sleep.keep_loop_alive(false);
        let (owner, server) = (executor.clone(), server.clone());
        eddyline::spawn(async move {
            server.stopping().await;
            owner.borrow_mut().engine.shut_down_finally();
            server.stopped().await;
        });
        Ok(executor)
    }

    /// Takes the requests of I/O threads, until the server has stopped.
    pub(super) fn serve_mail(
        executor: Rc<RefCell<Self>>,
        server: &ServerHandle,
        mailbox: mailbox::Receiver<Vec<Mail>>,
    ) {
        let guard = StopGuard(server.clone(), None);
        let serve = eddyline::spawn(async move {
            let (_guard, mut mail) = (guard, Vec::new());
            while mailbox.receive(&mut mail).await.is_some() {
                mail.drain(..).for_each(|mail| executor.borrow_mut().take_mail(mail));
                // Responses leave between batches of mail, however fast those arrive.
                eddyline::task::yield_now().await;
            }
        });
        let server = server.clone();
        eddyline::spawn(async move {
            server.stopped().await;
            serve.abort();
        });
    }

    /// Serves the connections of the executor's own loop.
    pub(super) fn serve_locally(&mut self, connections: Connections) {
        self.loops = vec![ClientLoop { link: Link::Local(connections), ..ClientLoop::default() }];
    }

    /// Runs a local connection's commands now, and encodes the replies in its channel's output. Returns false, having
    /// done nothing with them, if the channel takes no more output.
    #[inline]
    pub(super) fn run_in_place(
        &mut self,
        connection: &Rc<Connection>,
        batch: &Batch<'_>,
        bytes: usize,
        channel: &mut Channel<'_, Stream>,
    ) -> bool {
        self.take_local_requests();
        let (engine, client) = (&mut self.engine, self.loops[0].clients[connection.id]);
        let report = connection.take_report();
        let written = channel.write_with(self.reply_hint, |buffer| {
            Writer::append_to(buffer, |reply| engine.execute(client, report, batch, reply))
        });
        let Some((in_place_len, mut rest)) = written else { return false };
        engine.count_input(bytes);
        self.reply_hint = in_place_len.min(MAX_REPLY_HINT_BYTES);
        connection.count_written(in_place_len + rest.total_len());
        if !rest.is_empty() {
            rest.drain(|output| channel.write(output));
        }
        connection.update(engine.policy(client), 0);
        true
    }

    fn take_mail(&mut self, Mail { from, mut requests, reply_to }: Mail) {
        self.loops.resize_with(self.loops.len().max(from + 1), ClientLoop::default);
        if let Link::Remote(_, address) = &mut self.loops[from].link {
            *address = Some(reply_to);
        }
        self.take_requests(from, &mut requests);
    }

    fn local_requests(&self) -> Option<&RefCell<Requests>> {
        let Link::Local(connections) = &self.loops.first()?.link else { return None };
        Some(&*connections.requests).filter(|requests| !requests.borrow().list.is_empty())
    }

    #[inline]
    fn take_local_requests(&mut self) {
        if self.local_requests().is_some() {
            let spare = mem::take(&mut self.requests);
            let mut requests = self.local_requests().map(|requests| requests.replace(spare)).unwrap_or_default();
            self.take_requests(0, &mut requests);
            self.requests = requests;
        }
    }

    /// Acts on the requests of the loop with this `index`, and leaves them empty.
    fn take_requests(&mut self, index: usize, Requests { list, commands }: &mut Requests) {
        let (mut next, mut look_ahead) = (0, LookAhead::default());
        for (connection, request) in list.drain(..) {
            let (engine, ClientLoop { clients, link }) = (&mut self.engine, &mut self.loops[index]);
            let responder = link.responder();
            match request {
                Request::Opened(peer) => {
                    let client = engine.connect(*peer);
                    put(clients, connection, client);
                    put(&mut self.routes, client, (index, connection));
                    respond(responder, connection, &mut engine.take_output(client));
                    responder.update(connection, engine.policy(client), OPENING_BYTES);
                }
                Request::Commands { count, bytes, report } => {
                    let (client, range, mut batch) = (clients[connection], next..next + count, Batch::default());
                    next += count;
                    engine.count_input(bytes);
                    engine.look_ahead(&mut look_ahead, client, commands, range.clone());
                    commands.peek_range(range, &mut batch);
                    engine.execute(client, report, &batch, &mut self.reply);
                    respond(responder, connection, &mut self.reply);
                    responder.update(connection, engine.policy(client), bytes);
                }
                Request::Report(report) => engine.report(clients[connection], report),
                Request::InputEnded(error) => engine.end_input(clients[connection], error),
                Request::Closed => {
                    engine.disconnect(clients[connection]);
                    responder.release(connection);
                }
            }
        }
        commands.clear();
    }

    fn before_sleep(&mut self) {
        self.take_local_requests();
        self.engine.collect_disk_work();
        let sleep = self.engine.before_sleep();
        let sleep = self.engine.replicate(sleep);
        self.primary.serve(&mut self.engine);
        let sleep = sleep.into_iter().chain(self.engine.start_disk_work()).min();
        self.engine.release_output();
        self.deliver();
        self.send_mail();
        // Connections may have reported on what they have just been given.
        self.wake_within(if self.local_requests().is_some() { Some(Duration::ZERO) } else { sleep });
        self.free_garbage();
    }

    #[inline]
    fn start_transfers(&mut self, this: &Weak<RefCell<Self>>) {
        while let Some(transfer) = self.engine.next_transfer() {
            let (this, number) = (this.clone(), transfer.number);
            self.transfers.start(transfer, move |outcome| {
                this.upgrade().inspect(|this| this.borrow_mut().engine.end_transfer(number, outcome));
            });
        }
    }

    fn deliver(&mut self) {
        while let Some(client) = self.engine.next_delivery() {
            let (index, connection) = self.routes[client];
            let responder = self.loops[index].link.responder();
            respond(responder, connection, &mut self.engine.take_output(client));
            responder.update(connection, self.engine.policy(client), 0);
        }
    }

    fn send_mail(&mut self) {
        for ClientLoop { link, .. } in &mut self.loops {
            if let Link::Remote(responses, Some(address)) = link
                && !responses.is_empty()
            {
                // A loop has gone only if all its connections have.
                _ = address.send(mem::take(responses));
            }
        }
    }

    #[inline]
    fn wake_within(&mut self, delay: Option<Duration>) {
        match delay {
            Some(Duration::ZERO) => _ = event_loop::immediate(|| ()),
            // The periodic job wakes the loop in time for later deadlines.
            Some(delay) if delay <= TICK * 2 => {
                let now = time::now();
                if self.alarm.is_none_or(|alarm| alarm <= now || alarm > now + delay + Duration::from_millis(1)) {
                    self.alarm = Some(now + delay);
                    time::after(delay, || ());
                }
            }
            _ => {}
        }
    }

    #[inline]
    fn free_garbage(&mut self) {
        // If the stage is full, the refusal holds the garbage, and freeing it here slows whoever makes it.
        drop(self.engine.take_garbage().map(|garbage| self.lazy_free.submit(garbage)));
    }
}

impl Drop for Executor {
    fn drop(&mut self) {
        self.tick.cancel();
        // Freeing millions of keys takes seconds, which a process that is about to exit need not wait for.
        self.engine.discard_keys();
        self.free_garbage();
    }
}

#[inline]
fn respond(responder: &mut dyn Responder, connection: ConnectionId, output: &mut Writer) {
    output.drain(|piece: Payload<'_>| responder.write(connection, piece));
}

fn put<T: Clone + Default>(table: &mut Vec<T>, index: usize, value: T) {
    table.resize(table.len().max(index + 1), T::default());
    table[index] = value;
}

/// Stops the server when dropped. A hook or task that it cannot work without holds one, in case of a panic.
struct StopGuard(ServerHandle, Option<StopDelay>);

impl StopGuard {
    /// Stops the server, which until now could not count as stopped, since its data was not on disk.
    fn let_stop(&mut self, outcome: Result<(), &str>) {
        if let (Some(delay), Err(cause)) = (self.1.take(), outcome) {
            delay.fail(Error::other(cause.to_owned()));
        }
        self.0.shutdown();
    }
}

impl Drop for StopGuard {
    fn drop(&mut self) {
        self.let_stop(Err("the cache's engine has stopped without saving"));
    }
}
