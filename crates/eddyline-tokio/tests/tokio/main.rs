//! Unchanged tokio, tower, axum and tonic code on the loops, with real clients.

#[macro_use]
#[path = "../../../eddyline/tests/suite/support.rs"]
#[allow(dead_code, reason = "it is shared with the core's suite")]
mod support;

mod axum_app;
mod clients;
mod codec;
mod grpc;
mod native;

fn on_tokio<T>(future: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async { tokio::time::timeout(support::PATIENCE, future).await.expect("the test is stuck") })
}

fn http_client() -> reqwest::Client {
    reqwest::Client::builder().no_proxy().build().unwrap()
}
