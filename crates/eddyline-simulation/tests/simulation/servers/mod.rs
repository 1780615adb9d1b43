//! A scenario for each server, and the sweeps of their seeds.

mod cache;
pub(crate) mod http;
mod http2;
mod proxy;
mod relay;
mod websocket;

use crate::run::sweep;

const SEEDS: u64 = 300;

#[test]
fn http_answers_each_request_once_and_in_order() {
    sweep(SEEDS, async |run| http::scenario(run, |pipeline| pipeline).await);
}

#[test]
fn http2_answers_each_stream_with_its_own_bytes() {
    sweep(SEEDS, http2::scenario);
}

#[test]
fn proxy_passes_on_each_http2_stream() {
    sweep(SEEDS, http2::proxied_scenario);
}

#[test]
fn websocket_echoes_each_message_once_and_in_order() {
    sweep(SEEDS, websocket::scenario);
}

#[test]
fn proxy_passes_on_each_request_and_message_once_and_in_order() {
    sweep(SEEDS, proxy::scenario);
}

#[test]
fn relay_passes_on_each_byte_and_how_the_stream_ended() {
    sweep(SEEDS, async |run| relay::scenario(run, false).await);
}

#[test]
fn tls_passes_on_each_byte_and_how_the_stream_ended() {
    sweep(30, async |run| relay::scenario(run, true).await);
}

#[test]
fn cache_runs_each_command_once_and_in_order() {
    sweep(SEEDS, cache::scenario);
}
