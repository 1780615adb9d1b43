//! The loop's own wake-up code, compiled against loom's atomics and checked across interleavings.

#[path = "../../src/event_loop/doorbell.rs"]
mod doorbell;

use loom::sync::atomic::{self, AtomicUsize, Ordering};
use loom::sync::{Arc, Condvar, Mutex};

use self::doorbell::Doorbell;

/// The queue is a counter with the weakest ordering, and the event descriptor is a flag under a lock.
#[derive(Default)]
struct Loop {
    doorbell: Doorbell,
    queued: AtomicUsize,
    signalled: Mutex<bool>,
    signal: Condvar,
}

/// Loom reports a deadlock if the loop can sleep with work in its queue.
fn check(producers: usize, preemptions: Option<usize>) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = preemptions;
    model.check(move || {
        let shared = Arc::new(Loop::default());
        for _ in 0..producers {
            let shared = shared.clone();
            loom::thread::spawn(move || {
                shared.queued.fetch_add(1, Ordering::Relaxed);
                shared.doorbell.ring(|| {
                    *shared.signalled.lock().unwrap() = true;
                    shared.signal.notify_one();
                });
            });
        }
        let mut done = 0;
        while done < producers {
            if shared.doorbell.may_sleep(|| shared.queued.load(Ordering::Relaxed) > 0) {
                let mut signalled = shared.signalled.lock().unwrap();
                while !std::mem::take(&mut *signalled) {
                    signalled = shared.signal.wait(signalled).unwrap();
                }
            }
            shared.doorbell.awake();
            done += shared.queued.swap(0, Ordering::Relaxed);
        }
    });
}

#[test]
fn no_interleaving_leaves_the_loop_asleep_with_work_waiting() {
    check(1, None);
    check(2, Some(3));
}
