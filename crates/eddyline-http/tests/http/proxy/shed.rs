//! Shedding, on simulated time, before back ends that queue without limit and never drop a job.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use eddyline::{Server, spawn, time};
use eddyline_http::{Http, Method, Proxy, Request, Router, Service, StatusCode};

use crate::script::simulate;

const MS: Duration = Duration::from_millis(1);

struct Bench {
    proxy: Proxy,
    random: RefCell<fastrand::Rng>,
}

/// What became of the requests of one period.
#[derive(Debug, Default)]
struct Tally {
    answered: Cell<u32>,
    refused: Cell<u32>,
    late: Cell<u32>,
}

/// Runs `test` before a back end whose `workers` take jobs in order. A request's path is its job's milliseconds.
fn with_workers(workers: usize, test: impl AsyncFnOnce(Bench) + 'static) {
    simulate(async move {
        let free_at = Arc::new(Mutex::new(vec![time::now(); workers]));
        let router = Router::new().get_async("/{ms}", move |request: Request<'static>| {
            let mut free_at = free_at.lock().unwrap();
            let next: &mut Instant = free_at.iter_mut().min().unwrap();
            *next = time::now().max(*next) + MS * request.param("ms").unwrap();
            time::sleep_until(*next)
        });
        let _back_end = Server::bind("127.0.0.1:81").unwrap().listen(Http::new(router)).await.unwrap();
        let proxy = Proxy::new("http://127.0.0.1:81").unwrap().shed(true);
        test(Bench { proxy, random: fastrand::Rng::with_seed(1).into() }).await;
    });
}

impl Bench {
    /// Offers requests at random times, with jobs drawn from `jobs_ms`. Callers hang up after `patience_ms`.
    async fn offer(&self, per_second: u32, seconds: u32, jobs_ms: &[u32], patience_ms: u32) -> Rc<Tally> {
        let (tally, mut random) = (Rc::<Tally>::default(), self.random.borrow_mut().fork());
        let (mut due, end) = (time::now(), time::now() + 1000 * MS * seconds);
        while due < end {
            time::sleep_until(due).await;
            due += Duration::from_secs_f64(-(1.0 - random.f64()).ln() / f64::from(per_second));
            let request = Request::new(Method::GET, &format!("/{}", random.choice(jobs_ms).unwrap()), "");
            let (reply, tally) = (self.proxy.call(request).response(), tally.clone());
            spawn(async move {
                let counter = match time::timeout(MS * patience_ms, reply).await {
                    Ok(response) if response.status == StatusCode::NO_CONTENT => &tally.answered,
                    Ok(response) if response.status == 503 && response.headers.contains("retry-after") => {
                        &tally.refused
                    }
                    _ => &tally.late,
                };
                counter.update(|count| count + 1);
            });
        }
        time::sleep(MS * patience_ms).await;
        tally
    }
}

impl Tally {
    fn assert_calm(&self) {
        assert!(self.refused.get() * 1000 < self.answered.get() && self.late.get() == 0, "{self:?}");
    }

    fn assert_goodput(&self, capacity: u32) {
        assert!(self.answered.get() * 100 >= capacity * 85 && self.late.get() * 10 < capacity, "{self:?}");
    }
}

#[test]
fn ten_times_the_capacity_leaves_the_goodput_high_and_half_of_it_is_not_refused() {
    for (workers, job_ms) in [(1, 5), (1, 20), (4, 40)] {
        with_workers(workers, async move |bench| {
            let capacity = workers as u32 * 1000 / job_ms;
            bench.offer(capacity / 2, 4, &[job_ms], 250).await.assert_calm();
            bench.offer(capacity * 10, 5, &[job_ms], 250).await.assert_goodput(capacity * 5);
            bench.offer(capacity / 2, 4, &[job_ms], 250).await.assert_calm();
            assert!(bench.proxy.back_ends()[0].status().shed > 8 * 5 * u64::from(capacity));
        });
    }
}

#[test]
fn the_capacity_is_found_under_an_overload_that_is_there_from_the_start_and_as_the_work_changes() {
    with_workers(1, async |bench| {
        for job_ms in [20, 10, 25] {
            let capacity = 1000 / job_ms;
            bench.offer(capacity * 10, 3, &[job_ms], 250).await;
            bench.offer(capacity * 10, 4, &[job_ms], 250).await.assert_goodput(capacity * 4);
        }
    });
}

#[test]
fn patient_clients_do_not_let_the_queue_grow() {
    with_workers(1, async |bench| {
        bench.offer(200, 30, &[20], 9000).await.assert_goodput(50 * 30);
        assert!(bench.proxy.back_ends()[0].status().limit.unwrap() <= 10);
    });
}

#[test]
fn a_back_end_that_is_slow_but_has_no_queue_is_given_all_requests() {
    with_workers(900, async |bench| {
        let mixed = [[5; 17].as_slice(), &[200, 2000, 8000]].concat();
        bench.offer(200, 10, &mixed, 9000).await.assert_calm();
        // Its work becomes a hundred times slower, which looks like a queue until a probe has shown otherwise.
        bench.offer(200, 10, &[500], 900).await;
        bench.offer(200, 5, &[500], 900).await.assert_calm();
    });
}
