//! The threads that do the engine's jobs for the disk.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use eddyline::{event_loop, stage, time};

use crate::engine::{Job, Lane, Workers};

pub(super) fn workers() -> Workers {
    if event_loop::is_simulated() { simulated() } else { threads() }
}

/// A stage starts its thread with its first job. The engine has only a few jobs under way, so no queue fills.
fn threads() -> Workers {
    let stages = Lane::ALL.map(|lane| {
        let name = match lane {
            Lane::Log => "aof-write",
            Lane::Sync => "aof-sync",
            Lane::Snapshot => "snapshot",
        };
        stage::service(name).threads(1..=1).handle(|job: Job| job())
    });
    Workers(Box::new(move |lane, job| {
        // The task does nothing but wake the loop.
        eddyline::spawn(stages[lane as usize].call(job));
    }))
}

/// On a simulated loop a stage would run each job at once. Seeded delays let commands and the lanes' jobs interleave.
fn simulated() -> Workers {
    let queues: [Rc<RefCell<VecDeque<Job>>>; Lane::ALL.len()] = Default::default();
    Workers(Box::new(move |lane, job| {
        let queue = queues[lane as usize].clone();
        queue.borrow_mut().push_back(job);
        time::after(Duration::from_micros(event_loop::seed() % 4000), move || {
            let oldest = queue.borrow_mut().pop_front();
            oldest.into_iter().for_each(|job| job());
        });
    }))
}
