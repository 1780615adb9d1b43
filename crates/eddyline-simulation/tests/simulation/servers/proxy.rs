//! The reverse proxy, between the clients and the servers of the HTTP and WebSocket scenarios.

use std::rc::Rc;
use std::time::Duration;

use eddyline::pool;
use eddyline_http::client::{Client, Limits};
use eddyline_http::{Http, Proxy};

use super::{http, websocket};
use crate::run::{ADDRESS, Run, UPSTREAM, one_in, one_of, stop};

pub(super) async fn scenario(run: Rc<Run>) {
    let upstream = run.listen(UPSTREAM, Http::new(http::site().mount("/", websocket::site()))).await;
    // Once the idle connections have expired, any that the back end still has is a leak.
    let idle_timeout = Duration::from_millis(one_of([5, 200]));
    let pool = pool::Limits { max_connections: one_of([1, 64]), idle_timeout, ..pool::Limits::default() };
    let client = Client::new().limits(Limits { pool, ..Limits::default() });
    let proxy = Proxy::new(&format!("http://{UPSTREAM}")).unwrap().client(client);
    let proxy = run.listen(ADDRESS, Http::new(proxy)).await;
    run.clients(
        &proxy,
        async |run| if one_in(4) { websocket::client(run).await } else { http::client(run, false).await },
    )
    .await;
    stop(upstream).await;
    stop(proxy).await;
}
