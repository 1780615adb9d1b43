//! Handlers on a stage.

use std::cell::Cell;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::rc::Rc;
use std::sync::{Arc, Barrier};
use std::thread;

use eddyline::stage;

use crate::sockets::{exchange, on_each_driver};
use crate::support::*;

#[test]
fn offloaded_replies_keep_their_place_and_a_panic_is_a_500() {
    let router = || {
        let pool = stage::service("offloaded").closures();
        site()
            .get_offloaded("/thread", &pool, |_| thread::current().name().map(str::to_owned))
            .get_offloaded("/boom", &pool, |_| -> () { panic!("on purpose") })
            .post_offloaded("/length", &pool, |request| request.body().len().to_string())
    };
    on_each_driver(router, |address| {
        let upload = post("/length", "Content-Length: 300000") + &"a".repeat(300_000);
        let answers =
            responses(&exchange(address, [get("/thread"), get("/boom"), upload, get("/")].concat().as_bytes()));
        assert!(String::from_utf8_lossy(&answers[0].2).contains("offloaded"));
        assert_eq!((answers[1].0, &answers[2].2[..], &answers[3].2[..]), (500, &b"300000"[..], &b"home"[..]));
    });
}

#[test]
fn a_full_stage_answers_503_while_the_loop_serves_on() {
    let gate = Arc::new(Barrier::new(2));
    let pool =
        stage::request("full").admission(stage::Admission::UntilFull).threads(1..=1).max_bytes(15_000).closures();
    let router = || {
        let gate = gate.clone();
        site().post_offloaded("/job", &pool, |_| "done").get_offloaded("/block", &pool, move |_| {
            gate.wait();
            gate.wait();
        })
    };
    on_each_driver(router, |address| {
        let job = post("/job", "Content-Length: 10000\r\nConnection: close") + &"a".repeat(10_000);
        let [mut blocker, mut queued] = [(); 2].map(|()| TcpStream::connect(address).unwrap());
        blocker.write_all(get("/block").as_bytes()).unwrap();
        gate.wait();
        queued.write_all(job.as_bytes()).unwrap();
        while pool.stats().queued == 0 {
            thread::yield_now();
        }
        let (status, headers, _) = responses(&exchange(address, job.as_bytes())).remove(0);
        assert!(status == 503 && headers.get("retry-after").unwrap().parse::<u32>().unwrap() >= 1);
        assert_eq!(responses(&exchange(address, get("/").as_bytes()))[0].2, b"home");
        gate.wait();
        let mut answer = String::new();
        queued.read_to_string(&mut answer).unwrap();
        assert!(answer.ends_with("done"));
    });
}

#[test]
fn an_offloaded_handler_uses_the_state_of_its_stages_thread() {
    let router = || {
        let pool = stage::service("visits").threads(1..=1).closures_with(|| Rc::new(Cell::new(0)));
        site().on_offloaded_with(http::Method::GET, "/visits", &pool, |visits, _| {
            visits.update(|visits| visits + 1);
            visits.get().to_string()
        })
    };
    on_each_driver(router, |address| {
        let visit = || responses(&exchange(address, get("/visits").as_bytes())).remove(0).2;
        assert_eq!([visit(), visit()], [b"1", b"2"]);
    });
}
