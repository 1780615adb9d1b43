//! The admin listener sees the whole process, so these tests take turns.

#[path = "../../../eddyline/tests/suite/support.rs"]
#[allow(dead_code, unused_macros, reason = "it is shared with the core's suite")]
mod support;

mod cache;
mod cluster;
mod page;

use std::io::Write;
use std::sync::{Arc, Barrier, Mutex, MutexGuard, mpsc};
use std::time::Duration;

use eddyline::channel::Budget;
use eddyline::codec::Lines;
use eddyline::driver::Backend;
use eddyline::net::{Address, UdpListener};
use eddyline::pipeline::Text;
use eddyline::watchdog::Watchdog;
use eddyline::{Application, Channel, Pipeline, Server, event_loop, stage, time};
use eddyline_admin::Admin;
use eddyline_admin::prometheus_client::metrics::counter::Counter;
use eddyline_admin::prometheus_client::registry::Registry;
use eddyline_http::{Http, Request, Router};
use serde_json::Value;

use self::support::*;

fn take_turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    eddyline::sync::lock(&TURN)
}

fn in_turn_on_each_driver(test: impl Fn(Backend)) {
    let _turn = take_turn();
    for backend in [Backend::Epoll].into_iter().chain(kernel_allows_uring().then_some(Backend::Uring)) {
        // A loop that has stopped keeps its counts until its thread has dropped it.
        wait_until(|| event_loop::all().is_empty() && eddyline_http::response_counts().is_empty());
        test(backend);
    }
}

fn get(address: &Address, path: &str) -> (u16, String) {
    let mut stream = connect(address.as_ip().unwrap());
    write!(stream, "GET {path} HTTP/1.0\r\n\r\n").unwrap();
    let response = String::from_utf8(read_all(&mut stream)).unwrap();
    (response[9..12].parse().unwrap(), response.split_once("\r\n\r\n").unwrap().1.to_owned())
}

/// An admin listener whose page is soon up to date.
fn quick_admin() -> Admin {
    Admin::new().period(Duration::from_millis(5))
}

/// What the page draws.
fn state(admin: &Address) -> Value {
    serde_json::from_str(&get(admin, "/state").1).unwrap()
}

/// Waits until the state's `list` has a problem whose text has `words`, and returns that.
#[track_caller]
fn await_problem(admin: &Address, list: &str, words: &str) -> Value {
    let mut found = None;
    wait_until(|| {
        let has_words = |problem: &&Value| problem["text"].as_str().unwrap().contains(words);
        found = state(admin)[list].as_array().unwrap().iter().find(has_words).cloned();
        found.is_some()
    });
    found.unwrap()
}

/// The sum of the series that start with `prefix`.
fn metric(admin: &Address, prefix: &str) -> f64 {
    let (_, text) = get(admin, "/metrics");
    let series = text.lines().filter(|line| line.starts_with(prefix));
    series.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
}

#[test]
fn metrics_cover_loops_connections_stages_http_and_the_programs_own() {
    in_turn_on_each_driver(|backend| {
        let (mut registry, orders) = (Registry::default(), Counter::<u64>::default());
        registry.register("orders", "Orders taken", orders.clone());
        orders.inc_by(3);
        let admin = quick_admin().registry(registry).start("127.0.0.1:0").unwrap();
        let app = stage::request("a \"quoted\"\nname").closures();
        let server = start(
            server(backend).input_budget(Budget::new(1 << 20)),
            Http::new(Router::new().get_offloaded("/", &app, |_| "done")),
        );
        assert_eq!(["/", "/", "/missing"].map(|path| get(server.address(), path).0), [200, 200, 404]);

        wait_until(|| metric(admin.address(), "eddyline_loop_lag_seconds_count") > 0.0);
        wait_until(|| metric(admin.address(), r#"eddyline_stage_completed_total{stage="a \"quoted\"\nname""#) == 2.0);
        assert!(metric(admin.address(), "eddyline_loop_busy_seconds_total") > 0.0);
        for (name, expected) in [
            (r#"eddyline_http_responses_total{class="2xx"}"#, 2.0),
            (r#"eddyline_http_responses_total{class="4xx"}"#, 1.0),
            ("eddyline_connections_opened_total", 3.0),
            ("eddyline_server_ready", 1.0),
            ("eddyline_server_input_budget_bytes", 1_048_576.0),
            ("orders_total", 3.0),
        ] {
            assert_eq!(metric(admin.address(), name), expected, "{name}");
        }
        wait_until(|| metric(admin.address(), r#"eddyline_http_request_duration_seconds_count{version="1.1"}"#) == 3.0);
        assert_eq!(
            metric(admin.address(), r#"eddyline_http_request_duration_seconds_bucket{le="100.0",version="1.1"}"#),
            3.0
        );
        wait_until(|| state(admin.address())["loops"][0]["driver"] == backend.to_string());
    });
}

#[test]
fn readiness_holds_from_listening_until_shutdown() {
    in_turn_on_each_driver(|backend| {
        let admin = Admin::new().start("127.0.0.1:0").unwrap();
        let statuses = || ["/health", "/ready"].map(|path| get(admin.address(), path).0);
        assert_eq!(statuses(), [200, 503]);
        let server = start(server(backend), shout);
        assert_eq!(statuses(), [200, 200]);
        server.shutdown();
        assert_eq!(statuses(), [200, 503]);
    });
}

#[test]
fn servers_that_share_an_address_have_series_of_their_own() {
    in_turn_on_each_driver(|backend| {
        let admin = Admin::new().start("127.0.0.1:0").unwrap();
        let idle = |listener: UdpListener| async move {
            listener.server.stopping().await;
            Ok(())
        };
        // Another program may have the UDP port of the number that TCP got.
        let start_both = |_| {
            let tcp = start(server(backend), shout);
            let udp = Server::bind(tcp.address().as_ip()?).ok()?.loop_options(options(backend)).start_udp(idle).ok()?;
            Some((tcp, udp))
        };
        let (tcp, udp) = (0..20).find_map(start_both).unwrap();
        for labels in [format!(r#"address="{}""#, tcp.address()), format!(r#"address="{}",nth="2""#, tcp.address())] {
            assert_eq!(metric(admin.address(), &format!("eddyline_server_ready{{{labels}}}")), 1.0, "{labels}");
        }
        udp.shutdown();
    });
}

#[test]
fn an_idle_loop_is_left_asleep() {
    in_turn_on_each_driver(|backend| {
        let admin = Admin::new().start("127.0.0.1:0").unwrap();
        let _server = start(server(backend), shout);
        wait_until(|| {
            let before = metric(admin.address(), "eddyline_loop_turns_total");
            std::thread::sleep(Duration::from_millis(350));
            before > 0.0 && metric(admin.address(), "eddyline_loop_turns_total") == before
        });
    });
}

struct Sluggard(Arc<Barrier>);

impl Application<Text> for Sluggard {
    fn read(&mut self, line: &str, channel: &mut Channel<'_, Text>) {
        let gate = self.0.clone();
        match line {
            "task" => _ = eddyline::spawn(slow_task(gate)),
            "timer" => _ = time::after(Duration::ZERO, move || _ = gate.wait()),
            _ => _ = gate.wait(),
        }
        channel.write("ok");
    }
}

async fn slow_task(gate: Arc<Barrier>) {
    gate.wait();
}

#[test]
fn the_watchdog_names_what_blocks_a_loop_while_it_is_blocked_and_health_fails_meanwhile() {
    static ROUTE_GATE: Barrier = Barrier::new(2);
    fn slow_route(_: &Request<'_>) {
        ROUTE_GATE.wait();
    }

    in_turn_on_each_driver(|backend| {
        let (report, reports) = mpsc::channel();
        let _watchdog =
            Watchdog::start_with(Duration::from_millis(5), move |blocked| _ = report.send(blocked.to_string()))
                .unwrap();
        let expect_report = |culprit: &str| {
            let mut reports = std::iter::repeat_with(|| reports.recv_timeout(PATIENCE).unwrap());
            let report = reports.find(|report| report.contains(culprit)).unwrap();
            assert!(report.starts_with("the loop \"eddyline-server\" has been blocked for "), "{report}");
        };
        let admin = Admin::new().unhealthy_after(Duration::from_millis(50)).start("127.0.0.1:0").unwrap();
        let gate = Arc::new(Barrier::new(2));
        let theirs = gate.clone();
        let server = server(backend).also_serve("127.0.0.1:0", Http::new(Router::new().get("/", slow_route))).unwrap();
        let server = start(server, move || Pipeline::new().then(Lines::new()).finish(Sluggard(theirs.clone())));

        let mut stream = server.connect();
        for (line, culprit) in
            [("read", "`admin::Sluggard`"), ("task", "admin::slow_task"), ("timer", "read::{{closure}}")]
        {
            writeln!(stream, "{line}").unwrap();
            expect_report(culprit);
            gate.wait();
            assert_eq!(read_line(&mut stream), "ok");
        }

        std::thread::scope(|scope| {
            scope.spawn(|| assert_eq!(get(&server.addresses()[1], "/").0, 204));
            expect_report("slow_route`");
            wait_until(|| get(admin.address(), "/health").0 == 503);
            ROUTE_GATE.wait();
        });
        wait_until(|| get(admin.address(), "/health").0 == 200);
    });
}

#[test]
fn the_listener_holds_256_connections() {
    in_turn_on_each_driver(|_| {
        let admin = Admin::new().start("127.0.0.1:0").unwrap();
        let mut held: Vec<_> = (0..256).map(|_| connect(admin.address().as_ip().unwrap())).collect();
        assert!(read_all(&mut connect(admin.address().as_ip().unwrap())).is_empty());
        held[255].write_all(b"GET /health HTTP/1.0\r\n\r\n").unwrap();
        assert!(read_all(&mut held[255]).starts_with(b"HTTP/1.1 200"));
    });
}

#[test]
fn health_fails_from_the_loss_of_a_loop_until_a_server_takes_over_the_address() {
    in_turn_on_each_driver(|backend| {
        let admin = Admin::new().start("127.0.0.1:0").unwrap();
        let failing = start(server(backend).loops(2), || Pipeline::new().handle(|_, _| event_loop::handle().stop()));
        assert_eq!(get(admin.address(), "/health").0, 200);
        failing.connect().write_all(b"x").unwrap();
        failing.wait();
        let address = failing.address().clone();
        drop(failing);
        let (status, problem) = get(admin.address(), "/health");
        assert!(status == 503 && problem.contains("eddyline-0"), "{status} {problem}");

        let _successor = start(eddyline::Server::bind(address).unwrap().loop_options(options(backend)), shout);
        assert_eq!(get(admin.address(), "/health").0, 200);
    });
}
