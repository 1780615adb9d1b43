//! Stages through their public API, from plain threads.

use std::cell::Cell;
use std::collections::HashSet;
use std::rc::Rc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Barrier, Mutex, OnceLock, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use eddyline::stage::{self, Admission, Builder, Call, Error, Refusal, Stage};

use crate::support::wait_until;

/// Holds handlers back until the test lets them go.
#[derive(Clone, Default)]
pub(crate) struct Gate(Arc<OnceLock<()>>);

impl Gate {
    pub(crate) fn pass(&self) {
        self.0.wait();
    }

    pub(crate) fn open(&self) {
        self.0.get_or_init(|| ());
    }
}

type Log<T> = Arc<Mutex<Vec<T>>>;

/// A stage with one thread, which is stuck in the job `first` until the gate opens. It logs the jobs that it runs.
fn stuck<J: Send + 'static>(builder: Builder<J>, first: J) -> (Stage<J>, Gate, Log<J>) {
    let (gate, log) = (Gate::default(), Log::default());
    let (held, ran) = (gate.clone(), log.clone());
    let stage = builder.threads(1..=1).handle(move |job| {
        held.pass();
        ran.lock().unwrap().push(job);
    });
    stage.submit(first).unwrap();
    wait_until(|| stage.stats().busy_threads == 1);
    (stage, gate, log)
}

fn replies<R>(calls: impl IntoIterator<Item = Call<R>>) -> Vec<Result<R, Error>> {
    calls.into_iter().collect::<Vec<_>>().into_iter().map(Call::wait).collect()
}

#[test]
fn every_job_from_many_threads_gets_its_own_reply() {
    let stage = stage::service("double").max_jobs(8).handle(|n: u32| n * 2);
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                assert!(replies((0..2000).map(|n| stage.call(n))).into_iter().eq((0..2000).map(|n| Ok(n * 2))))
            });
        }
    });
    wait_until(|| stage.stats().completed == 8000);
    assert_eq!((stage.stats().accepted, stage.stats().refused, stage.stats().queued_bytes), (8000, 0, 0));
}

#[test]
fn a_queue_full_by_count_hands_the_job_back() {
    let (stage, gate, _) = stuck(stage::request("count").max_jobs(2), 0);
    let calls = [stage.call(1), stage.call(2)];
    let refused = stage.submit(3).unwrap_err();
    assert_eq!((refused.job, refused.reason), (3, Refusal::Full));
    assert_eq!(stage.call(4).wait(), Err(Error::Refused(Refusal::Full)));
    assert_eq!((stage.stats().queued, stage.stats().refused), (2, 2));
    gate.open();
    assert_eq!(replies(calls), [Ok(()), Ok(())]);
}

#[test]
fn a_queue_is_bounded_by_bytes_yet_an_empty_one_takes_any_job() {
    let (stage, gate, _) = stuck(stage::request("bytes").max_bytes(10).weigh(String::len), "x".repeat(100));
    stage.submit("123456".into()).unwrap();
    assert_eq!(stage.submit("12345".into()).unwrap_err().reason, Refusal::Full);
    stage.submit("1234".into()).unwrap();
    assert_eq!(stage.stats().queued_bytes, 10);
    gate.open();
}

#[test]
fn a_request_stage_refuses_by_measured_time_long_before_it_is_full() {
    let stage = stage::request("slow").threads(1..=1).handle(|()| thread::sleep(Duration::from_millis(20)));
    replies([stage.call(()), stage.call(())]);
    wait_until(|| stage.stats().completed == 2);
    let outcomes: Vec<_> = (0..1000).map(|_| stage.submit(()).map_err(|refused| refused.reason)).collect();
    assert!(outcomes[..5].iter().all(Result::is_ok));
    let overloaded = |outcome: &&_| matches!(outcome, Err(Refusal::Overloaded { .. }));
    assert!(outcomes.iter().filter(overloaded).count() > 500);
}

#[test]
fn behind_a_stuck_job_waiting_callers_are_refused_and_jobs_that_were_promised_still_run() {
    let (gate, log) = (Gate::default(), Log::default());
    let (held, ran) = (gate.clone(), log.clone());
    let builder = stage::request("stuck").threads(1..=1).admission(Admission::ResponseTime(Duration::from_millis(300)));
    let stage = builder.handle(move |job: &str| {
        if job != "quick" {
            held.pass();
            ran.lock().unwrap().push(job);
        }
    });
    (0..20).for_each(|_| stage.submit("quick").unwrap().wait().unwrap());
    stage.submit("stuck").unwrap();
    wait_until(|| stage.stats().queued == 0);

    let submitted = stage.submit("submitted").unwrap();
    drop(stage.call("dropped"));
    drop(stage.call("unwanted").reply_only());
    let forwarded = stage::service("before").inline(true).handle_then(&stage, |job| job).call("forwarded");
    assert!(matches!(stage.call("awaited").wait(), Err(Error::Refused(Refusal::Overloaded { .. }))));
    gate.open();
    assert_eq!(replies([submitted, forwarded]), [Ok(()), Ok(())]);
    assert_eq!(*log.lock().unwrap(), ["stuck", "submitted", "dropped", "forwarded"]);
    assert_eq!((stage.stats().refused, stage.stats().skipped), (1, 1));
}

#[test]
fn a_closure_whose_destructor_panics_does_not_stop_the_shedding() {
    struct Panics;
    impl Drop for Panics {
        fn drop(&mut self) {
            panic!("on purpose");
        }
    }

    let (pool, gate) = (stage::request("shed").threads(1..=1).closures(), Gate::default());
    (0..20).for_each(|_| _ = pool.run(|| ()).wait());
    let held = gate.clone();
    drop(pool.run(move || held.pass()));
    wait_until(|| pool.stats().queued == 0);
    for panics in [Panics, Panics] {
        assert!(matches!(pool.run(move || drop(panics)).wait(), Err(Error::Refused(Refusal::Overloaded { .. }))));
    }
    gate.open();
}

#[test]
fn closures_share_their_threads_state_until_a_panic_renews_it() {
    let attempts = AtomicUsize::new(0);
    let pool = stage::service("state").threads(1..=1).closures_with(move || {
        assert!(attempts.fetch_add(1, SeqCst) > 0, "on purpose");
        Rc::new(Cell::new(0))
    });
    let count = || pool.run_with(|jobs| jobs.replace(jobs.get() + 1)).wait();
    assert_eq!([count(), count(), count()], [Err(Error::Panicked), Ok(0), Ok(1)]);
    assert_eq!(pool.run(|| panic!("on purpose")).wait(), Err::<(), _>(Error::Panicked));
    assert_eq!(count(), Ok(0));
}

#[test]
fn a_full_service_stage_takes_its_callers_in_turn_and_forgets_one_that_left() {
    let (stage, gate, log) = stuck(stage::service("line").max_jobs(1), 0);
    let mut calls: Vec<_> = (1..=5).map(|n| stage.call(n)).collect();
    assert_eq!((stage.stats().queued, stage.stats().waiting_callers), (1, 4));
    drop(calls.remove(2));
    gate.open();
    assert!(replies(calls).iter().all(Result::is_ok));
    assert_eq!(*log.lock().unwrap(), [0, 1, 2, 4, 5]);
}

#[test]
fn a_service_stage_refuses_only_past_its_limit_of_waiters_and_never_a_link() {
    let (stage, gate, log) = stuck(stage::service("waiters").max_jobs(1).max_waiters(2), 0);
    let mut calls: Vec<_> = (1..=3).map(|n| stage.call(n)).collect();
    assert_eq!(stage.call(4).wait(), Err(Error::Refused(Refusal::Full)));
    calls.push(stage::service("before").handle_then(&stage, |n| n).call(5));
    wait_until(|| stage.stats().waiting_callers == 3);
    gate.open();
    assert!(replies(calls).iter().all(Result::is_ok));
    assert_eq!((stage.stats().refused, &log.lock().unwrap()[..]), (1, &[0, 1, 2, 3, 5][..]));
}

#[test]
fn an_accepted_job_outlives_its_caller_and_its_stage_unless_it_is_reply_only() {
    let (stage, gate, log) = stuck(stage::request("orphans").admission(Admission::UntilFull), 0);
    drop(stage.call(1));
    drop(stage.call(2).reply_only());
    let wanted = stage.call(3).reply_only();
    let id = stage.stats().id;
    drop(stage);
    gate.open();
    assert_eq!(wanted.wait(), Ok(()));
    assert_eq!(*log.lock().unwrap(), [0, 1, 3]);
    wait_until(|| stage::all().iter().all(|stats| stats.id != id));
}

#[test]
fn a_panic_fails_one_job_and_renews_the_state() {
    for inline in [false, true] {
        let stage = stage::service("panics").threads(1..=1).inline(inline).handle_with(
            || (0, Rc::new("a state need not be Send")),
            |(jobs, _), fail: bool| {
                *jobs += 1;
                assert!(!fail, "on purpose");
                *jobs
            },
        );
        let outcomes = replies([false, false, true, false].map(|fail| stage.call(fail)));
        assert_eq!(outcomes, [Ok(1), Ok(2), Err(Error::Panicked), Ok(1)]);
        wait_until(|| stage.stats().panics == 1);
    }
}

#[test]
fn a_state_that_cannot_be_made_fails_one_job_at_a_time() {
    let attempts = AtomicUsize::new(0);
    let connect = move || assert!(attempts.fetch_add(1, SeqCst) > 0, "on purpose");
    let stage = stage::service("connect").threads(1..=1).handle_with(connect, |(), n: u8| n);
    assert_eq!(replies([stage.call(1), stage.call(2)]), [Err(Error::Panicked), Ok(2)]);
}

#[test]
fn waiting_jobs_come_as_one_batch_and_survive_a_neighbours_panic() {
    let (gate, (batches, sizes)) = (Gate::default(), mpsc::channel());
    let held = gate.clone();
    let stage = stage::service("batches").threads(1..=1).max_batch(4).handle_batches(
        || (),
        move |(), batch| {
            held.pass();
            batches.send(batch.size_hint().1.unwrap()).unwrap();
            for (n, reply) in batch {
                match n {
                    2 => panic!("on purpose"),
                    3 => drop(reply),
                    _ => reply.send(n),
                }
            }
        },
    );
    let first = stage.call(0);
    wait_until(|| stage.stats().busy_threads == 1);
    let rest: Vec<_> = (1..=5).map(|n| stage.call(n)).collect();
    gate.open();
    assert_eq!(first.wait(), Ok(0));
    assert_eq!(replies(rest), [Ok(1), Err(Error::Panicked), Err(Error::Unanswered), Ok(4), Ok(5)]);
    assert_eq!(sizes.try_iter().collect::<Vec<_>>(), [1, 4, 2, 1]);
}

#[test]
fn the_pool_grows_while_its_jobs_block_even_after_a_run_of_quick_ones() {
    let pool = stage::service("grows").closures();
    replies((0..1000).map(|_| pool.run(|| ())));
    let barrier = Arc::new(Barrier::new(40));
    let meet = |barrier: Arc<Barrier>| pool.run(move || barrier.wait().is_leader());
    let leaders = replies((0..40).map(|_| meet(barrier.clone())));
    assert_eq!(leaders.iter().filter(|leader| **leader == Ok(true)).count(), 1);
}

#[test]
fn jobs_that_compute_get_no_more_threads_than_cpus() {
    let stage = stage::service("computes").handle(|()| {
        let start = Instant::now();
        while start.elapsed() < Duration::from_millis(5) {}
        thread::current().id()
    });
    let cpus = thread::available_parallelism().unwrap().get();
    let threads: HashSet<_> = replies((0..20 * cpus).map(|_| stage.call(()))).into_iter().flatten().collect();
    assert!(threads.len() <= cpus, "{} threads on {cpus} CPUs", threads.len());
}

#[test]
fn idle_threads_retire_down_to_the_minimum_and_the_stage_still_answers() {
    let barrier = Barrier::new(6);
    let stage = stage::service("retires").threads(2..=6).handle(move |()| _ = barrier.wait());
    replies((0..6).map(|_| stage.call(())));
    assert_eq!(stage.stats().threads, 6);
    wait_until(|| stage.stats().threads == 2);
    assert!(replies((0..6).map(|_| stage.call(()))).iter().all(Result::is_ok));
}

#[test]
fn one_graph_gives_the_same_results_with_any_stage_inline() {
    for mode in 0..8 {
        let (words, counted) = mpsc::channel();
        let audit =
            stage::service("audit").inline(mode & 1 != 0).max_jobs(2).handle(move |word| words.send(word).unwrap());
        let format = stage::request("format").inline(mode & 2 != 0).max_jobs(2).handle(|n: usize| format!("{n} words"));
        let mut split = stage::service("split").inline(mode & 4 != 0);
        let (to_audit, to_format) = (split.link(&audit), split.link(&format));
        let split = split.handle_batches(
            || (),
            move |(), batch| {
                for (line, reply) in batch {
                    to_format.forward(str::split(line, ' ').map(|word| to_audit.send(word)).count(), reply);
                }
            },
        );
        let answers = replies((0..100).map(|_| split.call("a b c")));
        assert!(answers.iter().all(|answer| answer.as_deref() == Ok("3 words")));
        assert_eq!(counted.iter().take(300).filter(|word| *word == "b").count(), 100);
        let listed = stage::all().into_iter().find(|stats| stats.id == split.stats().id).unwrap();
        assert_eq!((listed.name.as_str(), listed.links), ("split", vec![audit.stats().id, format.stats().id]));
    }
}

#[test]
fn an_inline_stage_runs_on_its_callers_thread_and_drops_its_state_with_the_stage() {
    let state = Arc::new(());
    let shared = state.clone();
    let stage =
        stage::request("inline").inline(true).handle_with(move || shared.clone(), |_, ()| thread::current().id());
    assert_eq!(stage.call(()).wait(), Ok(thread::current().id()));
    assert_eq!((stage.stats().threads, stage.stats().completed), (0, 1));
    drop(stage);
    wait_until(|| Arc::strong_count(&state) == 1);
}

#[test]
fn back_pressure_reaches_the_first_stage_which_refuses_and_nothing_accepted_is_lost() {
    for inline in [false, true] {
        let (last, gate, log) = stuck(stage::request("last").max_jobs(2), 0);
        let first = stage::request("first").inline(inline).threads(1..=1).max_jobs(2).handle_then(&last, |n: u32| n);
        let (mut calls, mut next) = (Vec::new(), 1);
        // Two jobs fit each queue. One waits in the line, and one more if an inline run left it there.
        let room = 5 + u32::from(inline);
        wait_until(|| {
            next += first.submit(next).map_or(0, |call| {
                calls.push(call);
                1
            });
            next > room
        });
        assert_eq!(first.submit(next).unwrap_err().reason, Refusal::Full);
        gate.open();
        assert!(replies(calls).iter().all(Result::is_ok));
        assert_eq!(*log.lock().unwrap(), (0..=room).collect::<Vec<_>>());
        assert_eq!(last.stats().refused, 0);
    }
}

#[test]
fn spawn_blocking_returns_a_value_or_the_panic_and_runs_when_dropped() {
    assert_eq!(stage::spawn_blocking(|| 7).wait(), Ok(7));
    assert_eq!(stage::spawn_blocking(|| panic!("on purpose")).wait(), Err::<(), _>(Error::Panicked));
    let (ran, seen) = mpsc::channel();
    stage::spawn_blocking(move || ran.send(()));
    seen.recv().unwrap();
}

#[test]
fn a_skipped_closure_is_not_taken_for_a_quick_job() {
    let (pool, gate) = (stage::request("closures").threads(1..=1).closures(), Gate::default());
    let held = gate.clone();
    pool.run(move || held.pass());
    drop(pool.run(|| unreachable!("nobody wants this")).reply_only());
    gate.open();
    wait_until(|| pool.stats().skipped == 1);
    assert_eq!((pool.stats().completed, pool.stats().panics), (1, 0));
}
