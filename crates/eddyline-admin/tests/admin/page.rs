//! What the page is given to draw. `checks/admin` looks at the page itself.

use std::net::TcpListener;
use std::sync::atomic::{AtomicBool, Ordering};

use eddyline::Server;
use eddyline_http::{Proxy, StatusCode};

use super::*;

#[test]
fn an_incident_is_shown_after_it_has_ended_with_its_words_and_its_line() {
    in_turn_on_each_driver(|backend| {
        let admin = quick_admin().start("127.0.0.1:0").unwrap();
        let server = start(server(backend), Http::new(Router::new().get("/", |_| StatusCode::INTERNAL_SERVER_ERROR)));
        wait_until(|| state(admin.address())["readiness"] == "ready");
        let mut stream = server.connect();
        stream
            .write_all(("GET / HTTP/1.1\r\nhost: a\r\n\r\n".repeat(9) + "GET / HTTP/1.0\r\n\r\n").as_bytes())
            .unwrap();
        read_all(&mut stream);

        let problem = await_problem(admin.address(), "endedProblems", "100% of HTTP responses are server errors");
        assert_eq!(problem["severity"], "critical");
        assert!(problem["began"].as_f64() < problem["ended"].as_f64());
        assert_eq!(state(admin.address())["http"]["totals"][4], 10);

        // The last point of a line is the present, and the others are its history.
        for line in ["http.requests", "http.5xx", "http.p99"] {
            wait_until(|| {
                assert_eq!(get(server.address(), "/").0, 500);
                let state = state(admin.address());
                state["charts"]["lines"][line]
                    .as_array()
                    .unwrap()
                    .iter()
                    .rev()
                    .skip(1)
                    .any(|it| it.as_f64() > Some(0.0))
            });
        }
    });
}

#[test]
fn the_history_is_bounded() {
    let _turn = take_turn();
    let round = Arc::new(Mutex::new(0));
    let counted = round.clone();
    let admin = Admin::new().period(Duration::ZERO).problems(move || {
        let mut round = counted.lock().unwrap();
        *round += 1;
        vec![format!("problem {round}")]
    });
    let admin = admin.start("127.0.0.1:0").unwrap();
    wait_until(|| *round.lock().unwrap() > 920);
    let state = state(admin.address());
    let lists = [&state["charts"]["times"], &state["charts"]["lines"]["connections"], &state["endedProblems"]];
    assert_eq!(lists.map(|list| list.as_array().unwrap().len()), [181, 181, 20]);
}

#[test]
fn a_blocked_loop_is_named_with_its_culprit_and_so_are_the_programs_own_problems() {
    in_turn_on_each_driver(|backend| {
        let (gate, is_full) = (Arc::new(Barrier::new(2)), Arc::new(AtomicBool::new(true)));
        let (theirs, flag) = (gate.clone(), is_full.clone());
        let own = move || Vec::from_iter(flag.load(Ordering::Relaxed).then(|| "The <disk> is full".to_owned()));
        let admin = quick_admin().warn_after(Duration::from_millis(1)).problems(own).start("127.0.0.1:0").unwrap();
        let server =
            start(server(backend), move || Pipeline::new().then(Lines::new()).finish(Sluggard(theirs.clone())));
        let mut stream = server.connect();
        writeln!(stream, "read").unwrap();
        // On a loaded machine, the page may first name an earlier stall that is over.
        wait_until(|| {
            let problem = await_problem(admin.address(), "problems", "admin::Sluggard");
            problem["text"].as_str().unwrap().starts_with("The loop “eddyline-server” has been blocked for ")
        });
        gate.wait();

        assert_eq!(await_problem(admin.address(), "problems", "The <disk> is full")["severity"], "warning");
        is_full.store(false, Ordering::Relaxed);
        await_problem(admin.address(), "endedProblems", "The <disk> is full");
    });
}

#[test]
fn a_shedding_stage_is_named() {
    in_turn_on_each_driver(|backend| {
        let admin = quick_admin().start("127.0.0.1:0").unwrap();
        let (release, held) = mpsc::channel::<()>();
        let held = Mutex::new(held);
        let render =
            stage::request("render").threads(1..=1).max_jobs(1).handle(move |()| _ = held.lock().unwrap().recv());
        block_on(backend, async move {
            let _calls = Vec::from_iter((0..10).map(|_| render.call(())));
            await_problem(admin.address(), "endedProblems", "The stage “render” is shedding load");
            drop(release);
        });
    });
}

#[test]
fn the_end_of_a_loop_hides_nothing_that_happened_in_the_same_period() {
    in_turn_on_each_driver(|backend| {
        let failing = || Http::new(Router::new().get("/", |_| StatusCode::INTERNAL_SERVER_ERROR));
        let (leaving, staying) = (start(server(backend), failing()), start(server(backend), failing()));
        (0..10).for_each(|_| _ = get(leaving.address(), "/missing"));
        // The second sample waits in here, after it has read the counts, so the third is the first to see what follows.
        let (gate, mut samples) = (Arc::new(Barrier::new(2)), 0);
        let theirs = gate.clone();
        let admin = quick_admin().problems(move || {
            samples += 1;
            (0..2).filter(|_| samples == 2).for_each(|_| _ = theirs.wait());
            Vec::new()
        });
        let admin = admin.start("127.0.0.1:0").unwrap();
        gate.wait();
        (0..3).for_each(|_| _ = get(staying.address(), "/"));
        drop(leaving);
        wait_until(|| eddyline_http::response_counts().len() == 1);
        gate.wait();
        await_problem(admin.address(), "endedProblems", "server errors (5xx): 3 of the last 3");
    });
}

#[test]
fn back_ends_have_their_health_and_latency_and_one_series_for_each_url() {
    in_turn_on_each_driver(|backend| {
        let admin = quick_admin().start("127.0.0.1:0").unwrap();
        let (admin, folder) = (admin.address(), tempfile::tempdir().unwrap());
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let alive = format!("http://{}", listener.local_addr().unwrap());
        let dead = format!("unix:{}/none.sock", folder.path().display());
        let proxy = |url: &str| Proxy::new(url).unwrap();
        let router = Router::new().mount("/a", proxy(&alive)).mount("/b", proxy(&alive)).mount("/c", proxy(&dead));
        let server = start(server(backend), Http::new(router));
        std::thread::scope(|scope| {
            scope.spawn(|| {
                for mut stream in listener.incoming().take(2).map(Result::unwrap) {
                    while read_line(&mut stream) != "\r" {}
                    std::thread::sleep(Duration::from_millis(11));
                    stream.write_all(b"HTTP/1.0 204 No Content\r\n\r\n").unwrap();
                }
            });
            assert_eq!(["/a", "/b", "/c"].map(|path| get(server.address(), path).0), [204, 204, 502]);
        });

        assert_eq!(
            await_problem(admin, "problems", &format!("The back end {dead} is down: No such file"))["severity"],
            "critical"
        );
        let of = |name: &str, url: &str| metric(admin, &format!("eddyline_back_end_{name}back_end=\"{url}\""));
        assert_eq!([of("healthy{", &alive), of("healthy{", &dead), of("failures_total{", &dead)], [1.0, 0.0, 1.0]);
        assert_eq!([&alive, &dead].map(|url| of("request_duration_seconds_count{", url)), [2.0, 0.0]);
        assert_eq!(of("request_duration_seconds_bucket{le=\"0.01\",", &alive), 0.0);
        assert!(of("request_duration_seconds_sum{", &alive) >= 0.022);
    });
}

#[test]
fn the_latency_of_a_handler_that_blocks_its_loop_is_measured() {
    in_turn_on_each_driver(|backend| {
        let admin = Admin::new().start("127.0.0.1:0").unwrap();
        let server = start(
            server(backend),
            Http::new(Router::new().get("/", |_| std::thread::sleep(Duration::from_millis(11)))),
        );
        assert_eq!(get(server.address(), "/").0, 204);
        wait_until(|| metric(admin.address(), "eddyline_http_request_duration_seconds_sum") >= 0.011);
    });
}

#[test]
fn the_addresses_follow_the_listeners_of_a_set() {
    in_turn_on_each_driver(|backend| {
        let admin = quick_admin().start("127.0.0.1:0").unwrap();
        block_on(backend, async move {
            let mut started = None;
            let whole = Server::unbound().loops(1).listen_set(async |set| {
                started = Some((set.add("127.0.0.1:0", shout).await?, set));
                Ok(())
            });
            let whole = whole.await.unwrap();
            let (old, set) = started.unwrap();
            let new = set.add("127.0.0.1:0", shout).await.unwrap().address().to_string();
            old.shutdown();
            assert_eq!(metric(admin.address(), &format!("eddyline_server_ready{{address=\"{new}\"}}")), 1.0);
            wait_until(|| state(admin.address())["addresses"] == serde_json::json!([new]));
            whole.shutdown();
            wait_until(|| state(admin.address())["readiness"] == "stopping");
        });
    });
}
