//! The same axum router and tonic service, on eddyline and on their own servers.
//!
//! Each server runs on CPU 0 and h2load on CPU 1. The figure is the server's CPU time for one request.

use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, fs, net, thread};

use axum::serve::ListenerExt;
use eddyline::Server;
use eddyline_http::Http;
use eddyline_tokio::Tower;
use tonic::service::Routes;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const ROUNDS: usize = 5;

fn main() {
    match env::args().skip(1).collect::<Vec<_>>().as_slice() {
        [command, service, host, address] if command == "serve" => serve(service, host, address),
        _ => compare(),
    }
}

fn serve(service: &str, host: &str, address: &str) {
    let router = axum::Router::new().route("/plaintext", axum::routing::get(async || "Hello, World!"));
    let (_reporter, health) = tonic_health::server::health_reporter();
    let tokio = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    match (service, host) {
        ("axum", "tokio") => tokio().block_on(async {
            let listener = tokio::net::TcpListener::bind(address).await.unwrap();
            axum::serve(listener.tap_io(|stream| stream.set_nodelay(true).unwrap()), router).await.unwrap();
        }),
        ("axum", _) => Server::bind(address).unwrap().run(Http::new(Tower::new(router))).unwrap(),
        (_, "tokio") => tokio().block_on(async {
            tonic::transport::Server::builder().add_service(health).serve(address.parse().unwrap()).await.unwrap();
        }),
        _ => Server::bind(address).unwrap().run(Http::new(Tower::new(Routes::new(health)))).unwrap(),
    }
}

fn compare() {
    let empty_message = tempfile::NamedTempFile::new().unwrap();
    fs::write(&empty_message, [0; 5]).unwrap();
    let grpc = format!("-H content-type:application/grpc -H te:trailers -d {}", empty_message.path().display());
    let cases = [
        ("axum", "/plaintext", "one at a time", "-n 50000 --h1 -c 100 -m 1".to_owned()),
        ("axum", "/plaintext", "16 pipelined", "-n 200000 --h1 -c 100 -m 16".to_owned()),
        ("tonic", "/grpc.health.v1.Health/Check", "one at a time", format!("-n 20000 -c 32 -m 1 {grpc}")),
        ("tonic", "/grpc.health.v1.Health/Check", "32 streams", format!("-n 50000 -c 32 -m 32 {grpc}")),
    ];
    let hosts = ["uring", "epoll", "tokio"];
    println!("{:24}{}", "CPU ns", hosts.map(|host| format!("{host:>10}")).concat());
    for (service, path, name, load) in cases {
        let rounds = [(); ROUNDS].map(|()| hosts.map(|host| cpu_ns_per_request(service, host, path, &load)));
        let [uring, epoll, tokio] = [0, 1, 2].map(|host| {
            let mut figures = rounds.map(|round| round[host]);
            figures.sort_by(f64::total_cmp);
            figures[ROUNDS / 2]
        });
        println!("{:24}{uring:10.0}{epoll:10.0}{tokio:10.0}", format!("{service}, {name}"));
    }
}

fn cpu_ns_per_request(service: &str, host: &str, path: &str, load: &str) -> f64 {
    let address = net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    let mut command = Command::new("taskset");
    command.args(["-c", "0"]).arg(env::current_exe().unwrap()).args(["serve", service, host, &address]);
    let mut server = command.env("EDDYLINE_DRIVER", host).stdout(Stdio::null()).spawn().unwrap();
    while net::TcpStream::connect(&address).is_err() {
        assert!(server.try_wait().unwrap().is_none(), "the server did not start");
        thread::sleep(Duration::from_millis(5));
    }

    let mut h2load = Command::new("taskset");
    h2load.args(["-c", "1", "h2load"]).args(load.split(' ')).arg(format!("http://{address}{path}"));
    let report = String::from_utf8(h2load.output().unwrap().stdout).unwrap();
    let cpu_ns: f64 = fs::read_dir(format!("/proc/{}/task", server.id()))
        .unwrap()
        .map(|task| fs::read_to_string(task.unwrap().path().join("schedstat")).unwrap())
        .map(|statistics| statistics.split(' ').next().unwrap().parse::<f64>().unwrap())
        .sum();
    server.kill().and_then(|()| server.wait()).unwrap();
    let answered = report.split_once("status codes: ").and_then(|(_, rest)| rest.split_once(" 2xx"));
    cpu_ns / answered.expect("h2load did not run").0.parse::<f64>().unwrap()
}
