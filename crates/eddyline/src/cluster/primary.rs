//! The primary process: it keeps every worker's place filled, and restarts or stops the workers on a signal.

use std::cell::RefCell;
use std::convert::Infallible;
use std::os::unix::process::CommandExt;
use std::path::{self, PathBuf};
use std::process::Command;
use std::rc::Rc;
use std::time::Duration;
use std::{env, io};

use async_channel::{Receiver, Sender};
use async_lock::OnceCell;
use futures_lite::FutureExt;

use super::dealer::Dealer;
use super::member::Member;
use super::message::Message;
use super::{Cluster, Sharing, WORKER_VARIABLE};
use crate::net::Duty;
use crate::signal::{Signal, Signals};
use crate::task::{self, JoinHandle};
use crate::time::BackOff;
use crate::watch::Watch;
use crate::{Server, time};

const FIRST_BACK_OFF: Duration = Duration::from_millis(100);
/// Also how long a worker has to live for the back-off to start afresh.
const LONGEST_BACK_OFF: Duration = Duration::from_secs(10);

/// Asks for a worker to be replaced, and takes the outcome.
type Restart = Sender<io::Result<()>>;

struct Primary {
    program: PathBuf,
    deadline: Duration,
    dealer: Option<Dealer>,
    /// Every worker that has not exited, including those that are starting or retiring.
    members: RefCell<Vec<Rc<Member>>>,
    /// The cluster as a server of this process, once the first workers serve. It carries the readiness.
    duty: OnceCell<Duty>,
}

pub(super) async fn run(cluster: Cluster, server: Server) -> io::Result<()> {
    let stop = Signals::new(&[Signal::TERMINATE, Signal::INTERRUPT])?;
    let mut hang_ups = Signals::new(&[Signal::HANG_UP])?;
    let primary = Rc::new(Primary {
        program: program()?,
        deadline: server.drain_deadline(),
        dealer: (cluster.sharing == Sharing::RoundRobin).then(Dealer::new),
        members: RefCell::default(),
        duty: OnceCell::new(),
    });

    let mut tasks = Vec::new();
    let stopped = async {
        primary.time_to_stop(stop).await;
        Ok(())
    };
    let serve = async { match primary.serve(cluster, server, &mut hang_ups, &mut tasks).await? {} };
    let outcome = stopped.or(serve).await;
    primary.duty.get().into_iter().for_each(|duty| duty.server.shutdown());
    tasks.into_iter().for_each(JoinHandle::abort);

    let members = primary.members.take();
    for member in &members {
        member.dismiss(Message::Stop, primary.deadline).await;
    }
    for member in &members {
        member.end().await;
    }
    outcome
}

/// This program by the name that it was started under, since a new build may come by changing a symbolic link.
fn program() -> io::Result<PathBuf> {
    let (file, name) = (env::current_exe()?, PathBuf::from(env::args_os().next().unwrap_or_default()));
    let is_bare = name.components().count() == 1;
    let folders = env::var_os("PATH").filter(|_| is_bare).unwrap_or_default();
    let mut candidates = env::split_paths(&folders).flat_map(|folder| path::absolute(folder.join(&name)));
    Ok(candidates.find(|path| path.canonicalize().is_ok_and(|target| target == file)).unwrap_or(file))
}

impl Primary {
    /// Waits for a signal and the drain delay after it, or for a shutdown by handle.
    async fn time_to_stop(&self, mut signals: Signals) {
        async { _ = signals.next().await }.or(async { self.duty.wait().await.server.stopping().await }).await;
        drop(signals);
        if let Some(duty) = self.duty.get() {
            duty.server.give_notice().await;
        }
    }

    /// The listeners stay open for as long as this future and `tasks` do.
    async fn serve(
        self: &Rc<Self>,
        cluster: Cluster,
        server: Server,
        hang_ups: &mut Signals,
        tasks: &mut Vec<JoinHandle<()>>,
    ) -> io::Result<Infallible> {
        let (mut addresses, mut briefing) = (Vec::new(), Vec::new());
        for (index, (address, socket)) in server.bind_for_others().await?.into_iter().enumerate() {
            tracing::info!(workers = cluster.workers, "the primary is listening on {address}");
            let socket = Rc::new(socket);
            if let Some(dealer) = &self.dealer {
                tasks.push(task::spawn(dealer.clone().deal(index, Watch::new(socket.clone())?)));
            }
            addresses.push(address.clone());
            briefing.push(Message::Listener(address, self.dealer.is_none().then_some(socket)));
        }
        briefing.push(Message::Start);

        let briefing: Rc<[Message]> = briefing.into();
        let first: Vec<_> = (0..cluster.workers).map(|index| self.spawn(index)).collect::<io::Result<_>>()?;
        for member in &first {
            member.brief(&briefing).await?;
        }
        let mut places = Vec::new();
        for (index, member) in first.into_iter().enumerate() {
            let (place, restarts) = async_channel::bounded(1);
            self.put_to_work(&member);
            tasks.push(task::spawn(self.clone().keep_filled(index, member, briefing.clone(), restarts)));
            places.push(place);
        }
        _ = self.duty.set(Duty::standing_for(server, addresses)).await;
        loop {
            hang_ups.next().await;
            match restart_each(&places).await {
                Ok(()) => tracing::info!("every worker has been restarted"),
                Err(error) => tracing::error!(%error, "the restart is abandoned; the remaining workers serve on"),
            }
        }
    }

    async fn keep_filled(
        self: Rc<Self>,
        index: usize,
        mut member: Rc<Member>,
        briefing: Rc<[Message]>,
        restarts: Receiver<Restart>,
    ) {
        let (mut back_off, mut since) = (BackOff::new(FIRST_BACK_OFF, LONGEST_BACK_OFF), time::now());
        loop {
            let end = async { Err(member.end().await) };
            match end.or(async { restarts.recv().await.map_err(|error| error.to_string()) }).await {
                Ok(restart) => match self.replace(index, &mut member, &briefing).await {
                    // The successor is looked after while the former worker drains.
                    Ok(former) => former.child.on_exit(move |_| _ = restart.try_send(Ok(()))),
                    Err(error) => _ = restart.try_send(Err(error)),
                },
                Err(end) => {
                    tracing::warn!(worker = member.child.id(), end, "a worker has died; replacing it");
                    if time::now() - since >= LONGEST_BACK_OFF {
                        back_off.start_over();
                    }
                    loop {
                        time::sleep(back_off.next_delay()).await;
                        let Err(error) = self.replace(index, &mut member, &briefing).await else { break };
                        tracing::error!(%error, "cannot replace a worker; trying again");
                    }
                    since = time::now();
                }
            }
        }
    }

    /// Starts a successor, and only then retires `member`, which it returns.
    async fn replace(
        self: &Rc<Self>,
        index: usize,
        member: &mut Rc<Member>,
        briefing: &[Message],
    ) -> io::Result<Rc<Member>> {
        let successor = self.spawn(index)?;
        successor.brief(briefing).await?;
        self.put_to_work(&successor);
        let former = std::mem::replace(member, successor);
        former.dismiss(Message::Retire, self.deadline).await;
        Ok(former)
    }

    fn spawn(self: &Rc<Self>, index: usize) -> io::Result<Rc<Member>> {
        let (mut command, mut arguments) = (Command::new(&self.program), env::args_os());
        command.arg0(arguments.next().unwrap_or_default()).args(arguments).env(WORKER_VARIABLE, index.to_string());
        let member = Rc::new(Member::spawn(&mut command)?);
        self.members.borrow_mut().push(member.clone());
        let (primary, exited) = (self.clone(), member.clone());
        member.child.on_exit(move |_| primary.members.borrow_mut().retain(|other| !Rc::ptr_eq(other, &exited)));
        Ok(member)
    }

    fn put_to_work(&self, member: &Rc<Member>) {
        if let Some(dealer) = &self.dealer {
            dealer.add(member);
        }
    }
}

async fn restart_each(places: &[Sender<Restart>]) -> io::Result<()> {
    for place in places {
        let (restart, outcome) = async_channel::bounded(1);
        _ = place.send(restart).await;
        outcome.recv().await.map_err(io::Error::other)??;
    }
    Ok(())
}
