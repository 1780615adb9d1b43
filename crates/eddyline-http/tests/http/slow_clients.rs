//! Crowds of clients that take their output slowly or never, each within its own limits.

use eddyline::channel::OutputBudget;
use eddyline::pipeline::Stream;
use eddyline::testing::TestChannel;
use eddyline::{Connection, Pipeline, Server, time};
use eddyline_http::client::Client;
use eddyline_http::{Body, Disconnected, Http, Proxy, Reply, Response, Router, StatusCode, sse};

use crate::frames::*;
use crate::script::simulate;
use crate::support::seconds;

const MIB: usize = 1 << 20;
const BUDGET_BYTES: usize = 16 * MIB;

fn site() -> Router {
    let endless = || {
        let (sender, body) = Body::channel(None);
        eddyline::spawn(async move { while sender.send([0; 50_000]).await.is_ok() {} });
        body
    };
    let flood = || Pipeline::new().spawn(async |client: Connection<Stream>| client.write(vec![7; 2 * MIB]).await);
    let switching = || Response::from(StatusCode::SWITCHING_PROTOCOLS).with_header("upgrade", "flood");
    Router::new()
        .get("/", |_| "home")
        .get("/whole", |_| vec![0; MIB])
        .get("/endless", move |_| endless())
        .get("/tunnel", move |_| Reply::upgrade(switching(), flood))
        .get("/events", |_| sse::stream(async |_| std::future::pending::<Result<(), Disconnected>>().await))
}

async fn ask(port: u16, path: &str) -> Connection<Stream> {
    let client = eddyline::Client::new().open(format!("127.0.0.1:{port}"), Pipeline::new()).await.unwrap();
    let request = format!("GET {path} HTTP/1.1\r\nHost: x\r\nConnection: upgrade\r\nUpgrade: flood\r\n\r\n");
    client.write(request).await.unwrap();
    client
}

async fn serve_with_proxy_on_80() -> [eddyline::net::ServerHandle; 2] {
    let patient = eddyline::channel::Limits { stall_timeout: seconds(9999), ..Default::default() };
    let back_end = Server::bind("127.0.0.1:81").unwrap().limits(patient).listen(Http::new(site())).await.unwrap();
    let front = Http::new(Proxy::new("http://127.0.0.1:81").unwrap());
    [back_end, Server::bind("127.0.0.1:80").unwrap().listen(front).await.unwrap()]
}

#[test]
fn the_clients_that_have_stalled_longest_are_dropped_and_a_newcomer_is_served() {
    for path in ["/whole", "/endless", "/tunnel"] {
        simulate(async move {
            let budget = OutputBudget::new(BUDGET_BYTES);
            let http = Http::new(site()).output_budget(budget.clone());
            let server = Server::bind("127.0.0.1:80").unwrap().listen(http).await.unwrap();
            let mut crowd = Vec::new();
            for _ in 0..60 {
                crowd.push(ask(80, path).await);
                time::sleep(seconds(1) / 10).await;
                assert!(budget.used() <= BUDGET_BYTES);
            }
            assert!(budget.used() > BUDGET_BYTES / 2, "{path}");
            let response = Client::new().get("http://127.0.0.1:80/whole").await.unwrap();
            assert_eq!(response.read_bytes().await.unwrap().len(), MIB);
            assert!(server.connections() < 50, "{path}: {}", server.connections());

            crowd.iter().for_each(|client| client.abort(eddyline::Error::Closed));
            time::sleep(seconds(1)).await;
            assert_eq!(budget.used(), 0, "{path}");
        });
    }
}

#[test]
fn of_http2_streams_only_the_slowest_are_reset_and_one_that_is_read_goes_on() {
    let budget = OutputBudget::new(BUDGET_BYTES);
    let channel: TestChannel = open_to(&Http::new(site()).output_budget(budget.clone()));
    channel.receive([initial_window(0), window_update(0, 1 << 30)].concat());
    for id in ids(30) {
        channel.receive([window_update(1, 1000), request(id, "/whole")][usize::from(id == 1)..].concat());
        channel.advance(seconds(1));
    }
    let mut reset = Vec::from_iter(numbers(&frames(&channel), RESET).into_iter().map(|(stream, _)| stream));
    reset.sort_unstable();
    assert!((14..20).contains(&reset.len()) && budget.used() <= BUDGET_BYTES, "{reset:?}");
    assert_eq!(reset, Vec::from_iter(ids(30).skip(1).take(reset.len())));
}

#[test]
fn a_short_streamed_response_counts_for_no_more_than_its_length() {
    let router = Router::new().get("/", |_| {
        let (sender, body) = Body::channel(Some(4));
        sender.push(b"icon");
        sender.finish();
        body
    });
    let channel = open_to(&Http::new(router).output_budget(OutputBudget::new(BUDGET_BYTES)));
    channel.receive([initial_window(0), ids(100).flat_map(|id| request(id, "/")).collect()].concat());
    channel.advance(seconds(1));
    channel.receive(initial_window(4));
    let answers = frames(&channel);
    assert!(ids(100).all(|id| data(&answers, id) == b"icon"));
}

#[test]
fn a_response_larger_than_the_whole_budget_is_sent() {
    simulate(async {
        let http = Http::new(site()).output_budget(OutputBudget::new(MIB / 2));
        let _server = Server::bind("127.0.0.1:80").unwrap().listen(http).await.unwrap();
        let response = Client::new().get("http://127.0.0.1:80/whole").await.unwrap();
        time::sleep(seconds(10)).await;
        assert_eq!(response.read_bytes().await.unwrap().len(), MIB);
    });
}

#[test]
fn over_a_thousand_relayed_event_streams_hold_up_no_other_request() {
    simulate(async {
        let _servers = serve_with_proxy_on_80().await;
        let mut crowd = Vec::new();
        for _ in 0..1100 {
            crowd.push(ask(80, "/events").await);
        }
        time::sleep(seconds(1)).await;
        let response = time::timeout(seconds(1), Client::new().get("http://127.0.0.1:80/").into_future());
        assert_eq!(response.await.unwrap().unwrap().read_text().await.unwrap(), "home");
    });
}

#[test]
fn a_tunnel_s_client_may_pause_for_longer_than_the_stall_timeout() {
    simulate(async {
        let _servers = serve_with_proxy_on_80().await;
        let (mut client, mut sevens) = (ask(80, "/tunnel").await, 0);
        time::sleep(seconds(600)).await;
        while let Some(bytes) = client.read().await.unwrap() {
            sevens += bytes.iter().filter(|&&byte| byte == 7).count();
        }
        assert_eq!(sevens, 2 * MIB);
    });
}
