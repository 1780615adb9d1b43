//! The primary process: it replaces workers that die, and restarts or stops them all on a signal.

use std::cell::RefCell;
use std::convert::Infallible;
use std::path::{self, PathBuf};
use std::process::Command;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;
use std::{env, io};

use async_channel::{Receiver, Sender};
use async_lock::OnceCell;
use futures_lite::FutureExt;

use super::dispatcher::Dispatcher;
use super::message::Message;
use super::worker_process::WorkerProcess;
use super::{Cluster, Sharing, WORKER_COUNT_VARIABLE, WORKER_VARIABLE};
use crate::net::{StopGuard, service_manager};
use crate::signal::{Signal, Signals, StopSignals};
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
    worker_count: usize,
    deadline: Duration,
    dispatcher: Option<Dispatcher>,
    /// Every worker that has not exited, including those that are starting or retiring.
    workers: RefCell<Vec<Rc<WorkerProcess>>>,
    /// The cluster as a server of this process, once the first workers serve. It carries the readiness.
    guard: OnceCell<Arc<StopGuard>>,
}

pub(super) async fn run(cluster: Cluster, server: Server) -> io::Result<()> {
    let mut stop = StopSignals::new()?;
    let mut hang_ups = Signals::new(&[Signal::HANG_UP])?;
    let primary = Rc::new(Primary {
        program: program()?,
        worker_count: cluster.workers,
        deadline: server.drain_deadline(),
        dispatcher: (cluster.sharing == Sharing::RoundRobin).then(Dispatcher::new),
        workers: RefCell::default(),
        guard: OnceCell::new(),
    });

    let mut tasks = Vec::new();
    let stopped = async {
        primary.time_to_stop(&mut stop).await;
        Ok(())
    };
    let serve = async { match primary.serve(cluster, server, &mut hang_ups, &mut tasks).await? {} };
    let outcome = stopped.or(serve).await;
    primary.guard.get().into_iter().for_each(|guard| guard.server.shutdown());
    tasks.into_iter().for_each(JoinHandle::abort);

    let workers = primary.workers.take();
    for worker in &workers {
        worker.stop(Message::Stop, primary.deadline).await;
    }
    for worker in &workers {
        worker.end().await;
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
    async fn time_to_stop(&self, signals: &mut StopSignals) {
        async { _ = signals.first().await }.or(async { self.guard.wait().await.server.stopping().await }).await;
        if let Some(guard) = self.guard.get() {
            guard.server.wait_out_drain_delay().await;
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
        let (mut addresses, mut setup) = (Vec::new(), Vec::new());
        for (position, (index, address, socket)) in server.bind_for_others().await?.into_iter().enumerate() {
            tracing::info!(workers = cluster.workers, "the primary is listening on {address}");
            let socket = Rc::new(socket);
            if let Some(dispatcher) = &self.dispatcher {
                tasks.push(task::spawn(dispatcher.clone().dispatch(index, Watch::new(socket.clone())?)));
            }
            addresses.push(address.clone());
            let socket = self.dispatcher.is_none().then_some(socket);
            setup.push(match position < server.endpoint_count() {
                true => Message::Listener(address, socket),
                false => Message::FurtherSocket(index, address, socket),
            });
        }

        let setup: Rc<[Message]> = setup.into();
        let first: Vec<_> = (0..cluster.workers).map(|index| self.spawn(index)).collect::<io::Result<_>>()?;
        for worker in &first {
            worker.set_up(&setup).await?;
        }
        let mut supervisors = Vec::new();
        for (index, worker) in first.into_iter().enumerate() {
            let (supervisor, restarts) = async_channel::bounded(1);
            self.start_dispatching_to(&worker);
            tasks.push(task::spawn(self.clone().supervise(index, worker, setup.clone(), restarts)));
            supervisors.push(supervisor);
        }
        let server =
            self.guard.get_or_init(async || StopGuard::served_elsewhere(server, addresses)).await.server.clone();
        task::spawn_background(async move { service_manager::report_on(&server).await });
        loop {
            hang_ups.next().await;
            match restart_each(&supervisors).await {
                Ok(()) => tracing::info!("every worker has been restarted"),
                Err(error) => tracing::error!(%error, "the restart is abandoned; the remaining workers serve on"),
            }
        }
    }

    async fn supervise(
        self: Rc<Self>,
        index: usize,
        mut worker: Rc<WorkerProcess>,
        setup: Rc<[Message]>,
        restarts: Receiver<Restart>,
    ) {
        let (mut back_off, mut since) = (BackOff::new(FIRST_BACK_OFF, LONGEST_BACK_OFF), time::now());
        loop {
            let end = async { Err(worker.end().await) };
            match end.or(async { restarts.recv().await.map_err(|error| error.to_string()) }).await {
                Ok(restart) => match self.replace(index, &mut worker, &setup).await {
                    // The successor is looked after while the former worker drains.
                    Ok(former) => former.child.on_exit(move |_| _ = restart.try_send(Ok(()))),
                    Err(error) => _ = restart.try_send(Err(error)),
                },
                Err(end) => {
                    tracing::warn!(worker = worker.child.id(), end, "a worker has died; replacing it");
                    if time::now() - since >= LONGEST_BACK_OFF {
                        back_off.start_over();
                    }
                    loop {
                        time::sleep(back_off.next_delay()).await;
                        let Err(error) = self.replace(index, &mut worker, &setup).await else { break };
                        tracing::error!(%error, "cannot replace a worker; trying again");
                    }
                    since = time::now();
                }
            }
        }
    }

    /// Starts a successor, and only then retires `worker`, which it returns.
    async fn replace(
        self: &Rc<Self>,
        index: usize,
        worker: &mut Rc<WorkerProcess>,
        setup: &[Message],
    ) -> io::Result<Rc<WorkerProcess>> {
        let successor = self.spawn(index)?;
        successor.set_up(setup).await?;
        self.start_dispatching_to(&successor);
        let former = std::mem::replace(worker, successor);
        former.stop(Message::Retire, self.deadline).await;
        Ok(former)
    }

    fn spawn(self: &Rc<Self>, index: usize) -> io::Result<Rc<WorkerProcess>> {
        let (mut command, mut arguments) = (Command::new(&self.program), env::args_os());
        eddyline_driver::sys::child::set_program_name(&mut command, &arguments.next().unwrap_or_default());
        command.args(arguments).env(WORKER_VARIABLE, index.to_string());
        command.env(WORKER_COUNT_VARIABLE, self.worker_count.to_string());
        for variable in service_manager::VARIABLES {
            command.env_remove(variable);
        }
        let worker = Rc::new(WorkerProcess::spawn(&mut command, index)?);
        self.workers.borrow_mut().push(worker.clone());
        let (primary, exited) = (self.clone(), worker.clone());
        worker.child.on_exit(move |_| primary.workers.borrow_mut().retain(|other| !Rc::ptr_eq(other, &exited)));
        Ok(worker)
    }

    fn start_dispatching_to(&self, worker: &Rc<WorkerProcess>) {
        if let Some(dispatcher) = &self.dispatcher {
            dispatcher.add(worker);
        }
    }
}

async fn restart_each(supervisors: &[Sender<Restart>]) -> io::Result<()> {
    for supervisor in supervisors {
        let (restart, outcome) = async_channel::bounded(1);
        _ = supervisor.send(restart).await;
        outcome.recv().await.map_err(io::Error::other)??;
    }
    Ok(())
}
