//! Reconnecting, on a virtual clock.

use std::cell::RefCell;
use std::io::ErrorKind;
use std::rc::Rc;
use std::time::{Duration, Instant};

use eddyline::codec::Lines;
use eddyline::net::Reconnect;
use eddyline::{Pipeline, spawn, time};

use super::{ADDRESS, listen, simulate};
use crate::support::*;

fn gaps_in_ms(attempts: &[Instant]) -> Vec<u128> {
    attempts.windows(2).map(|pair| (pair[1] - pair[0]).as_millis()).collect()
}

#[test]
fn delays_double_to_their_maximum_and_differ_between_clients() {
    let gaps = [1, 2].map(|seed| {
        simulate(seed, async {
            let mut attempts = Vec::new();
            let mut reconnect = Reconnect::to(ADDRESS).max_attempts(13);
            let outcome = reconnect.connect(|| {
                attempts.push(time::now());
                Ok(echo())
            });
            assert_eq!(outcome.await.unwrap_err().kind(), ErrorKind::ConnectionRefused);
            gaps_in_ms(&attempts)
        })
    });
    assert_ne!(gaps[0], gaps[1]);
    assert_eq!(gaps[0].len(), 12);
    for (doublings, gap) in gaps[0].iter().enumerate() {
        let delay = (100 << doublings).min(30_000);
        assert!((delay / 2..delay + 10).contains(gap), "{gaps:?}");
    }
}

#[test]
fn only_a_connection_that_lasts_starts_the_delay_over() {
    let gaps = simulate(1, async {
        let accepted = Rc::new(RefCell::new(Vec::new()));
        let times = accepted.clone();
        let _server = listen(ADDRESS, move || {
            times.borrow_mut().push(time::now());
            let lasts = Duration::from_secs(if times.borrow().len() == 6 { 20 } else { 0 });
            Pipeline::new().spawn(async move |_connection| {
                time::sleep(lasts).await;
                Ok(())
            })
        })
        .await;
        _ = time::timeout(Duration::from_secs(60), Reconnect::to(ADDRESS).keep_connected(|| Ok(echo()))).await;
        gaps_in_ms(&accepted.take())
    });
    assert!(gaps[4] >= 800 && (20_050..20_120).contains(&gaps[5]), "{gaps:?}");
}

#[test]
fn a_client_that_starts_first_reaches_its_server() {
    simulate(1, async {
        let client = spawn(async { Reconnect::to(ADDRESS).open(|| Ok(Pipeline::new().then(Lines::new()))).await });
        time::sleep(Duration::from_secs(100)).await;
        let _server = listen(ADDRESS, shout).await;
        let mut connection = client.await.unwrap().unwrap();
        connection.write("hi").await.unwrap();
        assert_eq!(connection.read().await.unwrap().unwrap(), "HI");
    });
}

#[test]
fn an_endpoint_without_a_port_is_not_retried() {
    let outcome = simulate(1, async { Reconnect::to("localhost").connect(|| Ok(echo())).await });
    assert!(outcome.unwrap_err().to_string().contains("HOST:PORT"));
}
