//! The one thread that visits stages with a backlog, since a pool whose threads are all blocked cannot grow by itself.
//!
//! It starts with the first backlog and sleeps while there is none.

use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, LazyLock};
use std::thread;
use std::time::{Duration, Instant};

use eddyline_driver::sys;

use super::shared::AnyStage;

const SHORTEST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(16);

/// When a stage needs its next visit.
pub(super) enum Watch {
    /// Soon: its size is changing.
    Closely,
    Loosely,
    Done,
}

struct Visit {
    stage: Arc<dyn AnyStage>,
    pause: Duration,
    due: Instant,
}

/// Visits `stage` until it says [`Watch::Done`].
pub(super) fn watch(stage: Arc<dyn AnyStage>) {
    static INBOX: LazyLock<Sender<Visit>> = LazyLock::new(|| {
        let (inbox, visits) = channel();
        let monitor = thread::Builder::new().name("stage-monitor".into());
        monitor.spawn(move || run(&visits)).expect("the system refused a thread for the stage monitor");
        inbox
    });
    _ = INBOX.send(Visit { stage, pause: SHORTEST_PAUSE, due: Instant::now() + SHORTEST_PAUSE });
}

fn run(inbox: &Receiver<Visit>) {
    sys::thread::use_all_cpus();
    let mut visits: Vec<Visit> = Vec::new();
    loop {
        visits.extend(match visits.iter().map(|visit| visit.due).min() {
            Some(due) => inbox.recv_timeout(due.saturating_duration_since(Instant::now())).ok(),
            None => inbox.recv().ok(),
        });
        let now = Instant::now();
        visits.retain_mut(|visit| {
            if visit.due <= now {
                visit.pause = match visit.stage.clone().inspect() {
                    Watch::Closely => SHORTEST_PAUSE,
                    Watch::Loosely => (visit.pause * 2).min(LONGEST_PAUSE),
                    Watch::Done => return false,
                };
                visit.due = Instant::now() + visit.pause;
            }
            true
        });
    }
}
