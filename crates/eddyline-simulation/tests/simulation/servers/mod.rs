//! A scenario for each server, and the sweeps of their seeds.

mod cache;
pub(crate) mod http;
mod http2;
mod proxy;
mod relay;
mod websocket;

use eddyline::testing::for_each_seed;

use crate::run::{Scenario, check};

fn sweep(scenario: impl Scenario) {
    for_each_seed(0..300, |seed| {
        let fingerprint = check(seed, scenario);
        if seed % 50 == 0 {
            assert_eq!(check(seed, scenario), fingerprint, "the seed does not replay");
        }
    });
}

#[test]
fn http_answers_each_request_once_and_in_order() {
    sweep(async |run| http::scenario(run, |pipeline| pipeline).await);
}

#[test]
fn http2_answers_each_stream_with_its_own_bytes() {
    sweep(http2::scenario);
}

#[test]
fn proxy_passes_on_each_http2_stream() {
    sweep(http2::proxied_scenario);
}

#[test]
fn websocket_echoes_each_message_once_and_in_order() {
    sweep(websocket::scenario);
}

#[test]
fn proxy_passes_on_each_request_and_message_once_and_in_order() {
    sweep(proxy::scenario);
}

#[test]
fn relay_passes_on_each_byte_and_how_the_stream_ended() {
    sweep(relay::scenario);
}

#[test]
fn cache_runs_each_command_once_and_in_order() {
    sweep(cache::scenario);
}
