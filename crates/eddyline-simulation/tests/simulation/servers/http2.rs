//! HTTP/2: the client against the server, with many streams of every kind on a connection, some of them cancelled.

use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use eddyline::{Error, spawn, time};
use eddyline_http::client::{Client, Versions};
use eddyline_http::{Body, Http, Method, Proxy};

use super::http::{site, stream};
use crate::run::{ADDRESS, Run, UPSTREAM, assert_same, below, dawdle, one_in, one_of, stop, text};

pub(super) async fn scenario(run: Rc<Run>) {
    let server = run.listen(ADDRESS, Http::new(site())).await;
    run.clients(&server, client).await;
    stop(server).await;
}

/// The same through a proxy that speaks HTTP/2 on both sides.
pub(super) async fn proxied_scenario(run: Rc<Run>) {
    let upstream = run.listen(UPSTREAM, Http::new(site())).await;
    let limits = eddyline_http::client::Limits::default();
    let pool = eddyline::pool::Limits { idle_timeout: Duration::from_millis(one_of([5, 200])), ..limits.pool };
    let relay =
        Client::new().versions(Versions::Http2PriorKnowledge).limits(eddyline_http::client::Limits { pool, ..limits });
    let proxy = run.listen(ADDRESS, Http::new(Proxy::new(&format!("http://{UPSTREAM}")).unwrap().client(relay))).await;
    // One reset of the connection to the back end fails every client.
    let client = async |run: Rc<Run>| {
        client(run.clone()).await.or_else(|error| if run.has_had_resets() { Ok(()) } else { Err(error) })
    };
    run.clients(&proxy, client).await;
    stop(upstream).await;
    stop(proxy).await;
}

async fn client(run: Rc<Run>) -> Result<(), Error> {
    let client = Client::new().versions(Versions::Http2PriorKnowledge);
    let fetches = Vec::from_iter((0..=below(6)).map(|_| spawn(fetch(client.clone(), run.message()))));
    let mut outcome = Ok(());
    for fetch in fetches {
        outcome = outcome.and(fetch.await.unwrap_or_else(|panic| panic!("{panic}")));
    }
    outcome
}

async fn fetch(client: Client, range: Range<usize>) -> Result<(), Error> {
    dawdle().await;
    let (Range { start, end }, message) = (range.clone(), text(range));
    let path = one_of(["/now", "/later", "/offloaded", "/stream", "/echo", "/relay", "/unread"]);
    let (method, body) = match path {
        "/echo" | "/relay" | "/unread" => (Method::POST, if one_in(2) { message.into() } else { stream(message) }),
        _ => (if one_in(8) { Method::HEAD } else { Method::GET }, Body::empty()),
    };
    let expected = if method == Method::HEAD { "" } else { message };
    let request = client.request(method, format!("http://{ADDRESS}{path}?start={start}&end={end}")).body(body);
    let exchange = async {
        let (mut response, mut received) = (request.await.map_err(Error::other)?, Vec::new());
        if response.status == 502 {
            return Err(Error::other("the proxy lost its back end"));
        }
        assert_eq!(response.status, 200, "wrong bytes in a request");
        while let Some(chunk) = response.body.chunk().await.map_err(Error::other)? {
            received.extend_from_slice(&chunk);
            dawdle().await;
        }
        assert_same(&received, expected.as_bytes());
        Ok(())
    };
    let patience = if one_in(6) { Duration::from_millis(below(20) as u64) } else { Duration::MAX };
    time::timeout(patience, exchange).await.unwrap_or(Ok(()))
}
