//! A graph of stages under a load that swells past its capacity and ebbs, to watch on the admin page.
//!
//! `cargo run --release --example dashboard 127.0.0.1:9000`, then open that address in a browser.

use std::thread::sleep;
use std::time::Duration;

use eddyline::{EventLoop, Server, stage, time};
use eddyline_admin::Admin;
use eddyline_http::client::Client;
use eddyline_http::{Error, Http, Router};

const SWELL: Duration = Duration::from_secs(20);
const PEAK_REQUESTS_PER_TICK: f64 = 12.0;

fn main() -> std::io::Result<()> {
    let admin = Admin::new().start(std::env::args().nth(1).unwrap_or("127.0.0.1:9000".into()))?;
    println!("Open http://{}/", admin.address());

    let store = stage::service("store").threads(1..=2).handle(|()| sleep(Duration::from_millis(1)));
    let audit = stage::service("audit").threads(1..=1).handle(|()| sleep(Duration::from_micros(200)));
    let mut render = stage::request("render").threads(1..=4);
    let to_audit = render.link(&audit);
    let render = render.handle_then(&store, move |()| {
        to_audit.send(());
        sleep(Duration::from_millis(8));
    });

    let router = Router::new().get_async("/", move |_| {
        let call = render.call(());
        async { call.await.map_err(Error::from) }
    });
    let server = Server::bind("127.0.0.1:0")?.loops(1).start(Http::new(router))?;

    let (clients, url) = (EventLoop::new()?, format!("http://{}/", server.address()));
    clients.enter(|| {
        let (client, began) = (Client::new(), time::now());
        time::every(Duration::from_millis(10), move |_| {
            let phase = (time::now() - began).div_duration_f64(SWELL) * std::f64::consts::PI;
            for _ in 0..=(phase.sin().powi(2) * PEAK_REQUESTS_PER_TICK) as usize {
                eddyline::spawn(client.get(&url).into_future());
            }
        })
    });
    clients.run()
}
