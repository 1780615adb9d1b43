//! A cluster of real processes. The test starts itself as the primary, which starts it again as the workers.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::process::{self, Command, Stdio};
use std::{env, iter};

use eddyline::cluster::{Cluster, worker_index};
use eddyline_admin::prometheus_client::metrics::family::Family;
use rustix::process::{Pid, Signal, kill_process};

use super::*;

/// So many series that a worker's report does not fit in one message.
const SHELVES: usize = 5000;

fn serve() -> ! {
    let (mut registry, stock) = (Registry::default(), Family::<[(&str, usize); 1], Counter>::default());
    registry.register("stock", "Items", stock.clone());
    (0..SHELVES)
        .filter(|_| worker_index() == Some(1))
        .for_each(|shelf| _ = stock.get_or_create(&[("worker", shelf)]).inc());
    let admin = Admin::new().period(Duration::from_millis(50)).registry(registry);
    let admin = admin.problems(|| Vec::from_iter(worker_index().map(|_| "It is raining".to_owned())));
    let admin = admin.start("127.0.0.1:0").unwrap();
    if worker_index().is_none() {
        println!("\nadmin {}", admin.address());
    }
    let router = Router::new().get("/", |_| "hello");
    Cluster::new(2).run(eddyline::Server::bind("127.0.0.1:0").unwrap(), Http::new(router)).unwrap();
    process::exit(0)
}

#[test]
fn a_primary_serves_the_figures_of_its_workers() {
    if env::var_os("IN_CLUSTER").is_some() {
        serve();
    }
    in_turn_on_each_driver(|backend| {
        let mut command = Command::new(env::current_exe().unwrap());
        command.args(["--exact", "cluster::a_primary_serves_the_figures_of_its_workers", "--nocapture"]);
        command.env("IN_CLUSTER", "1").env("EDDYLINE_DRIVER", backend.to_string()).stdout(Stdio::piped());
        let mut primary = Process::spawn(&mut command);
        let mut printed = BufReader::new(primary.stdout.take().unwrap()).lines().map(Result::unwrap);
        let parse = |text: &str| Address::from(text.parse::<SocketAddr>().unwrap());
        let admin = &printed.find_map(|line| line.strip_prefix("admin ").map(parse)).unwrap();
        wait_until(|| state(admin)["readiness"] == "ready");
        let address = parse(state(admin)["addresses"][0].as_str().unwrap());

        assert!(iter::repeat_n("/", 6).all(|path| get(&address, path).0 == 200));
        wait_until(|| state(admin)["http"]["totals"][1] == 6);
        wait_until(|| metric(admin, "eddyline_http_request_duration_seconds_count{worker=") == 6.0);
        wait_until(|| metric(admin, "stock_total{worker=\"1\",exported_worker=") == SHELVES as f64);
        await_problem(admin, "problems", "Worker 0: It is raining");
        wait_until(|| metric(admin, "eddyline_server_ready{worker=") == 2.0);

        // Each metric is described once, with all its series below, and no series is given twice.
        let (text, mut seen, mut family) = (get(admin, "/metrics").1, BTreeSet::new(), "");
        for line in text.strip_suffix("# EOF\n").unwrap().lines() {
            family = line.strip_prefix("# HELP ").map_or(family, |rest| rest.split(' ').next().unwrap());
            let (name, _) = line.rsplit_once(' ').unwrap();
            assert!(seen.insert(name) && (line.starts_with('#') || line.starts_with(family)), "{line}");
        }

        let first = state(admin)["workers"][0]["processId"].take();
        kill_process(Pid::from_raw(first.as_i64().unwrap() as i32).unwrap(), Signal::KILL).unwrap();
        wait_until(|| {
            let worker = state(admin)["workers"][0].take();
            worker["index"] == 0 && worker["processId"] != first && worker["requests"].is_number()
        });
        wait_until(|| metric(admin, "eddyline_server_ready{worker=") == 2.0);
    });
}
