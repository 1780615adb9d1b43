//! Sending instant-acme's requests with eddyline's HTTP client.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use eddyline::{Bytes, time};
use eddyline_http::client::Client;
use eddyline_http::{Body, Response, Result};
use instant_acme::{BodyWrapper, BytesResponse, Error, HttpClient};
use send_wrapper::SendWrapper;

/// A chain of certificates, the longest answer, takes a few KiB.
const MAX_BODY_BYTES: usize = 1 << 20;

/// The requests of one order. Clones share what the authority has said.
#[derive(Clone)]
pub(super) struct Transport {
    client: Client,
    asked_to_wait_until: Arc<OnceLock<SystemTime>>,
}

impl Transport {
    pub(super) fn new(client: Client) -> Self {
        Self { client, asked_to_wait_until: Arc::default() }
    }

    /// The time that a refusal has named in `Retry-After`, as one for a rate limit does.
    pub(super) fn asked_to_wait_until(&self) -> Option<SystemTime> {
        self.asked_to_wait_until.get().copied()
    }

    async fn send(self, request: http::Request<BodyWrapper<Bytes>>) -> Result<BytesResponse> {
        let (head, body) = request.into_parts();
        // Every other request is a signed POST, or the HEAD that gets a nonce.
        let asks_for_directory = head.method == http::Method::GET;
        let mut fetch = self.client.request(head.method, head.uri.to_string());
        for (name, value) in &head.headers {
            fetch = fetch.header(name, value);
        }
        let response = fetch.body(Body::stream(body).collect(MAX_BODY_BYTES).await?).await?;
        if let Some(time) = retry_after(&response).filter(|_| !response.status.is_success()) {
            _ = self.asked_to_wait_until.set(time);
        }
        let (parts, body) = http::Response::<Body>::from(response).into_parts();
        let body = body.collect(MAX_BODY_BYTES).await?;
        if asks_for_directory && !names_nonce_url(&body) {
            let cause = format!("it answered {}, with no valid `newNonce` URL", parts.status);
            return Err(
                eddyline_http::Error::new(http::StatusCode::BAD_GATEWAY, "the directory is unusable").caused_by(cause)
            );
        }
        Ok(BytesResponse { parts, body: Box::new(body) })
    }
}

impl HttpClient for Transport {
    fn request(
        &self,
        request: http::Request<BodyWrapper<Bytes>>,
    ) -> Pin<Box<dyn Future<Output = Result<BytesResponse, Error>> + Send>> {
        // The trait asks for `Send`, but an order never leaves its loop.
        let mut sending = SendWrapper::new(Box::pin(self.clone().send(request)));
        Box::pin(poll_fn(move |context| sending.as_mut().poll(context).map_err(|error| Error::Other(error.into()))))
    }
}

/// instant-acme panics at a malformed one, which would end the task that renews the certificate.
fn names_nonce_url(directory: &[u8]) -> bool {
    let directory: serde_json::Value = serde_json::from_slice(directory).unwrap_or_default();
    directory["newNonce"].as_str().is_some_and(|url| url.parse::<http::Uri>().is_ok())
}

fn retry_after(response: &Response) -> Option<SystemTime> {
    let value = response.headers.get("retry-after")?;
    match value.parse() {
        Ok(seconds) => time::system_now().checked_add(std::time::Duration::from_secs(seconds)),
        Err(_) => httpdate::parse_http_date(value).ok(),
    }
}
