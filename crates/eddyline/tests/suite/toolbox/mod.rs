//! The ready-made handlers, groups of channels, and the helpers for clients.

mod group;
mod logging;
mod messages;
mod proxy_protocol;
mod reconnect;
mod relay;
mod requests;
mod shaping;

use eddyline::driver::simulated::{Faults, Network};
use eddyline::testing::simulated_loop;
use eddyline::{Pipeline, Server};

/// Where servers on a simulated network listen.
const ADDRESS: &str = "127.0.0.1:7000";

/// Runs `test` on a virtual clock and a network with seeded delays and splits.
fn simulate<T: 'static>(seed: u64, test: impl Future<Output = T> + 'static) -> T {
    let test = async { eddyline::time::timeout(std::time::Duration::from_secs(86_400), test).await };
    simulated_loop(&Network::new(seed, Faults::default())).block_on(test).unwrap().expect("the test is stuck")
}

async fn listen(address: &str, pipelines: impl FnMut() -> Pipeline + 'static) -> eddyline::net::ServerHandle {
    Server::bind(address).unwrap().listen_local(pipelines).await.unwrap()
}
