//! The connection pool: on real sockets, and on a virtual clock wherever time matters.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use eddyline::codec::Lines;
use eddyline::driver::simulated::{Faults, Network};
use eddyline::net::ServerHandle;
use eddyline::pipeline::Text;
use eddyline::pool::{AcquireError, Lease, Limits, Pool};
use eddyline::testing::simulated_loop;
use eddyline::{Client, Connection, Pipeline, Server, spawn, time};
use futures_lite::future::poll_once;

use crate::support::{block_on, event_loop, server, shout, start};

const SECOND: Duration = Duration::from_secs(1);

type Line = Connection<Text>;

fn pool_to(server: &ServerHandle, limits: Limits) -> Pool<Line> {
    let address = server.address().clone();
    Pool::new(async move || Client::new().open(&address, Pipeline::new().then(Lines::new())).await).limits(limits)
}

fn one_connection() -> Limits {
    Limits { max_connections: 1, ..Limits::default() }
}

async fn ask(connection: &mut Line, line: String) -> Option<String> {
    connection.write(line).await.ok()?;
    connection.read().await.ok().flatten().map(|line| line.to_string())
}

fn give_back(lease: Lease<Line>) -> u64 {
    let id = lease.id().get();
    lease.release();
    id
}

fn simulate(test: impl AsyncFnOnce(ServerHandle) + 'static) {
    let run = async { test(Server::bind("127.0.0.1:7000").unwrap().listen_local(shout).await.unwrap()).await };
    simulated_loop(&Network::new(1, Faults::none())).block_on(run).unwrap();
}

on_both_drivers! {
    fn many_callers_share_few_connections_and_get_their_own_answers(backend) {
        let running = start(server(backend), shout);
        let pool = pool_to(&running, Limits { max_connections: 3, ..Limits::default() });
        let mut ids = block_on(backend, async move {
            let call = |number| {
                let pool = pool.clone();
                spawn(async move {
                    let mut lease = pool.acquire().await.unwrap();
                    assert_eq!(ask(&mut lease, format!("call {number}")).await, Some(format!("CALL {number}")));
                    give_back(lease)
                })
            };
            let mut ids = Vec::new();
            for call in (0..200).map(call).collect::<Vec<_>>() {
                ids.push(call.await.unwrap());
            }
            ids
        });
        ids.sort_unstable();
        ids.dedup();
        assert_eq!(ids.len(), 3);
    }

    fn idle_connections_do_not_keep_the_loop_running(backend) {
        let running = start(server(backend), shout);
        let pool = pool_to(&running, Limits::default());
        let (event_loop, user) = (event_loop(backend), pool.clone());
        event_loop.enter(|| spawn(async move { user.acquire().await.unwrap().release() }));
        event_loop.run().unwrap();
        assert_eq!(pool.usage().idle, 1);
    }
}

#[test]
fn a_dropped_lease_never_passes_its_answer_to_the_next_caller() {
    simulate(async |server| {
        let pool = pool_to(&server, one_connection());
        pool.acquire().await.unwrap().write("abandoned").await.unwrap();
        let mut lease = pool.acquire().await.unwrap();
        assert!(!lease.is_reused());
        assert_eq!(ask(&mut lease, "mine".into()).await.unwrap(), "MINE");
    });
}

#[test]
fn waiters_are_served_in_order() {
    simulate(async |server| {
        let (pool, order) = (pool_to(&server, one_connection()), Rc::new(RefCell::new(Vec::new())));
        let first = pool.acquire().await.unwrap();
        for number in 0..5 {
            let (pool, order) = (pool.clone(), order.clone());
            spawn(async move {
                let lease = pool.acquire().await.unwrap();
                order.borrow_mut().push(number);
                lease.release();
            });
        }
        time::sleep(SECOND).await;
        assert_eq!(pool.usage().waiting, 5);
        first.release();
        let _latecomer = pool.acquire().await.unwrap();
        assert_eq!(*order.borrow(), [0, 1, 2, 3, 4]);
    });
}

#[test]
fn a_full_queue_refuses_at_once_and_a_long_wait_times_out() {
    simulate(async |server| {
        let pool = pool_to(&server, Limits { max_waiters: 1, ..one_connection() });
        let _held = pool.acquire().await.unwrap();
        let (began, mut waiter) = (time::now(), Box::pin(pool.acquire()));
        assert!(poll_once(&mut waiter).await.is_none());
        assert!(matches!(poll_once(pool.acquire()).await, Some(Err(AcquireError::Full(1)))));
        assert!(matches!(waiter.await, Err(AcquireError::TimedOut(_))));
        assert_eq!((time::now() - began).as_secs(), 10);
        assert_eq!(pool.usage().waiting, 0);
    });
}

#[test]
fn a_waiter_that_leaves_as_its_turn_comes_passes_the_turn_on() {
    simulate(async |server| {
        let pool = pool_to(&server, one_connection());
        let held = pool.acquire().await.unwrap();
        let (mut first, mut second) = (Box::pin(pool.acquire()), Box::pin(pool.acquire()));
        assert!(poll_once(&mut first).await.is_none() && poll_once(&mut second).await.is_none());
        let id = give_back(held);
        drop(first);
        assert_eq!(give_back(second.await.unwrap()), id);
        assert_eq!(pool.usage().leased, 0);
    });
}

#[test]
fn a_closed_connection_is_not_leased_and_a_failed_connect_frees_its_place() {
    simulate(async |server| {
        let pool = pool_to(&server, one_connection());
        pool.acquire().await.unwrap().release();
        server.shutdown();
        time::sleep(5 * SECOND).await;
        for _ in 0..2 {
            assert!(matches!(pool.acquire().await, Err(AcquireError::Connect(_))));
        }
    });
}

#[test]
fn a_connection_that_fails_or_outlasts_its_health_check_is_replaced() {
    simulate(async |server| {
        let checks = Rc::new(Cell::new(0));
        let pool = pool_to(&server, one_connection()).health_check(async move |connection| {
            match checks.replace(checks.get() + 1) {
                0 => ask(connection, "ping".into()).await.is_some_and(|answer| answer == "PING"),
                1 => false,
                _ => std::future::pending().await,
            }
        });
        for is_reused in [false, true, false, false] {
            let lease = pool.acquire().await.unwrap();
            assert_eq!(lease.is_reused(), is_reused);
            lease.release();
        }
        time::sleep(5 * SECOND).await;
        assert_eq!(server.connections(), 1);
    });
}

#[test]
fn idle_connections_close_after_the_timeout_and_busy_ones_retire_with_age() {
    simulate(async |server| {
        let pool = pool_to(&server, Limits::default());
        let (surplus, busy) = (pool.acquire().await.unwrap(), pool.acquire().await.unwrap());
        surplus.release();
        let id = give_back(busy);
        for (is_same, connections) in [(true, 2), (true, 1), (false, 1)] {
            time::sleep(25 * SECOND).await;
            assert_eq!(pool.usage().idle, connections);
            assert_eq!(give_back(pool.acquire().await.unwrap()) == id, is_same);
        }
    });
}

#[test]
fn asking_for_a_new_connection_keeps_the_bound() {
    simulate(async |server| {
        let pool = pool_to(&server, one_connection());
        let old = give_back(pool.acquire().await.unwrap());
        assert_ne!(give_back(pool.acquire_new().await.unwrap()), old);
        assert_eq!(pool.usage().idle, 1);
    });
}

#[test]
fn dropping_the_pool_closes_idle_connections_but_not_detached_ones() {
    simulate(async |server| {
        let pool = pool_to(&server, one_connection());
        let mut detached = pool.acquire().await.unwrap().detach();
        pool.acquire().await.unwrap().release();
        drop(pool);
        time::sleep(5 * SECOND).await;
        assert_eq!(server.connections(), 1);
        assert_eq!(ask(&mut detached, "still here".into()).await.unwrap(), "STILL HERE");
    });
}

#[test]
fn a_pool_that_outlives_its_loop_closes_idle_connections_on_the_next() {
    let connect = async || Client::new().open("127.0.0.1:7000", Pipeline::new().then(Lines::new())).await;
    let pool = Pool::new(connect);
    for _ in 0..2 {
        let held = pool.clone();
        simulate(async move |server| {
            give_back(held.acquire().await.unwrap());
            time::sleep(31 * SECOND).await;
            assert_eq!(server.connections(), 0);
            give_back(held.acquire().await.unwrap());
        });
        assert_eq!(pool.usage().idle, 0);
    }
}
