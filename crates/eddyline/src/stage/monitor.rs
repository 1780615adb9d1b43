//! The one thread that checks stages with a backlog. A stage whose threads are all stuck can neither grow its pool nor
//! shed late jobs by itself.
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

/// When a stage needs its next check.
pub(super) enum NextCheck {
    /// The pool's size is changing.
    Soon,
    Later,
    /// The backlog has gone.
    Never,
}

struct Check {
    stage: Arc<dyn AnyStage>,
    pause: Duration,
    due: Instant,
}

/// Checks `stage` until it says [`NextCheck::Never`].
pub(super) fn watch(stage: Arc<dyn AnyStage>) {
    static INBOX: LazyLock<Sender<Check>> = LazyLock::new(|| {
        let (inbox, checks) = channel();
        let monitor = thread::Builder::new().name("stage-monitor".into());
        monitor.spawn(move || run(&checks)).expect("the system refused a thread for the stage monitor");
        inbox
    });
    _ = INBOX.send(Check { stage, pause: SHORTEST_PAUSE, due: Instant::now() + SHORTEST_PAUSE });
}

fn run(inbox: &Receiver<Check>) {
    sys::thread::use_all_cpus();
    let mut checks: Vec<Check> = Vec::new();
    loop {
        checks.extend(match checks.iter().map(|check| check.due).min() {
            Some(due) => inbox.recv_timeout(due.saturating_duration_since(Instant::now())).ok(),
            None => inbox.recv().ok(),
        });
        let now = Instant::now();
        checks.retain_mut(|check| {
            if check.due <= now {
                check.pause = match check.stage.clone().inspect() {
                    NextCheck::Soon => SHORTEST_PAUSE,
                    NextCheck::Later => (check.pause * 2).min(LONGEST_PAUSE),
                    NextCheck::Never => return false,
                };
                check.due = Instant::now() + check.pause;
            }
            true
        });
    }
}
