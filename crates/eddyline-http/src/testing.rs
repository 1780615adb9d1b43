//! Testing a service without a socket.
//!
//! ```
//! use eddyline_http::testing::TestClient;
//! use eddyline_http::{Json, Router};
//!
//! let router = Router::new().post("/sum", |request| request.json::<Vec<u32>>().map(|all| Json(all.iter().sum::<u32>())));
//! let response = TestClient::new(router).post("/sum").json(&[1, 2]).wait();
//! assert_eq!((response.status.as_u16(), response.json::<u32>()), (200, 3));
//! ```

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr};
use std::pin::Pin;
use std::sync::Arc;

use bytes::Bytes;
use eddyline::group::Group;
use eddyline::task;
use futures_lite::FutureExt;
use http::{Method, StatusCode};
use serde::{Deserialize, Serialize};

use crate::http1::status_allows_body;
use crate::service::contain;
use crate::{Body, BodySender, ConnectionInfo, Headers, Request, Response, Result, Service, serialized};

/// Calls a service on a loop of its own, on another thread, where timers, tasks and stages work as in a server.
///
/// Its futures need no particular runtime: await them under `#[tokio::test]`, or [`wait`](TestRequest::wait) for them in
/// a plain test. It is made for tests, so it panics where a client would return an error.
#[derive(Clone)]
pub struct TestClient {
    service: Arc<dyn Service>,
    loops: Group,
}

/// A request that is being put together. Awaiting it gives the whole [`TestResponse`].
#[derive(Debug)]
#[must_use = "a request is sent only when it is awaited, or by `wait`"]
pub struct TestRequest {
    client: TestClient,
    method: Method,
    target: String,
    headers: Headers<'static>,
    body: Body,
    connection: ConnectionInfo,
}

/// A response with its whole body. It lacks the fields that only a server adds, such as `Date` and `Content-Length`.
#[derive(Debug)]
#[non_exhaustive]
pub struct TestResponse {
    /// The status.
    pub status: StatusCode,
    /// The header fields.
    pub headers: Headers<'static>,
    /// The body.
    pub body: Bytes,
}

macro_rules! shorthands {
    ($($method:ident: $name:ident),*) => {$(
        #[doc = concat!("Starts a `", stringify!($method), "` request.")]
        pub fn $name(&self, target: &str) -> TestRequest {
            self.request(Method::$method, target)
        }
    )*};
}

impl TestClient {
    /// A client of `service`, such as a [`Router`](crate::Router). The loop ends with the last clone.
    pub fn new(service: impl Service) -> Self {
        Self { service: Arc::new(service), loops: Group::new(1) }
    }

    /// Starts a request for `target`, a path and perhaps a query. It comes from 127.0.0.1, for the host `localhost`.
    pub fn request(&self, method: Method, target: &str) -> TestRequest {
        let address = |port| Some(SocketAddr::from((Ipv4Addr::LOCALHOST, port)));
        let connection = ConnectionInfo { peer: address(49152), local: address(80), ..ConnectionInfo::default() };
        let (client, target, headers) = (self.clone(), target.to_owned(), Headers::constant("host: localhost\r\n"));
        TestRequest { client, method, target, headers, body: Body::empty(), connection }
    }

    shorthands!(GET: get, POST: post, PUT: put, PATCH: patch, DELETE: delete);
}

impl TestRequest {
    /// Sets a header field, in place of any of that name.
    #[track_caller]
    pub fn header(mut self, name: impl AsRef<str>, value: impl AsRef<[u8]>) -> Self {
        valid(self.headers.insert(name, value));
        self
    }

    /// Adds parameters to the query, from a struct, a map or a list of pairs.
    #[track_caller]
    pub fn query(mut self, parameters: &impl Serialize) -> Self {
        valid(serialized::append_query(&mut self.target, parameters));
        self
    }

    /// Sets the body.
    pub fn body(self, body: impl Into<Body>) -> Self {
        Self { body: body.into(), ..self }
    }

    /// Sets the body to `value` as JSON, and the type to match.
    #[track_caller]
    pub fn json(self, value: &impl Serialize) -> Self {
        self.header("content-type", serialized::JSON).body(valid(serialized::to_json(value)))
    }

    /// Sets the body to `fields` as a URL-encoded form, and the type to match.
    #[track_caller]
    pub fn form(self, fields: &impl Serialize) -> Self {
        self.header("content-type", serialized::FORM).body(valid(serialized::to_form(fields)))
    }

    /// Changes what the service is told about the connection, such as the client's address.
    pub fn connection(mut self, change: impl FnOnce(&mut ConnectionInfo)) -> Self {
        change(&mut self.connection);
        self
    }

    /// Sends the request, and blocks the thread until the whole response is there.
    pub fn wait(self) -> TestResponse {
        futures_lite::future::block_on(self.into_future())
    }

    /// Sends the request, and gives the response as soon as its head is there, for a body that does not end, such as an
    /// event stream. Dropping the future or the body is the client going away.
    pub async fn open(self) -> Response {
        let Self { client, method, target, headers, body, connection } = self;
        let mut request = Request::new(method, &target, body);
        request.headers = headers;
        request.set_connection(connection);

        let ((sender, receiver), service) = (async_channel::bounded(1), client.service.clone());
        let start =
            move || drop(task::spawn(async move { sender.closed().or(serve(&*service, request, &sender)).await }));
        client.loops.get(0).expect("the test's loop cannot start").post(start).expect("the test's loop has ended");
        receiver.recv().await.expect("the test's loop has ended")
    }
}

impl IntoFuture for TestRequest {
    type Output = TestResponse;
    type IntoFuture = Pin<Box<dyn Future<Output = TestResponse> + Send>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async {
            // The loop has to outlive the body.
            let _client = self.client.clone();
            let Response { status, headers, body, .. } = self.open().await;
            let body = body.collect(usize::MAX).await.unwrap_or_else(|error| panic!("the body failed: {error}"));
            TestResponse { status, headers, body }
        })
    }
}

impl TestResponse {
    /// The first value of a header field.
    pub fn header(&self, name: impl AsRef<str>) -> Option<&str> {
        self.headers.get(name)
    }

    /// The body, which must be UTF-8.
    #[track_caller]
    pub fn text(&self) -> &str {
        str::from_utf8(&self.body).expect("the body is not UTF-8")
    }

    /// The body, which must be JSON that fits `T`.
    #[track_caller]
    pub fn json<'r, T: Deserialize<'r>>(&'r self) -> T {
        match serialized::from_json(self.text()) {
            Ok(value) => value,
            Err(why) => panic!("the JSON {why}; the response is {}: {}", self.status, self.text()),
        }
    }
}

/// Runs on the loop, where files and the service's own streams have to be read.
async fn serve(service: &dyn Service, request: Request<'static>, answer: &async_channel::Sender<Response>) {
    let is_head = request.method() == Method::HEAD;
    let Response { status, headers, mut body, .. } = contain(|| service.call(request)).await;
    if is_head || !status_allows_body(status) {
        body = Body::empty();
    } else if body.as_bytes().is_none() {
        let (sender, copy) = Body::channel(body.exact_len());
        task::spawn(forward(std::mem::replace(&mut body, copy), sender));
    }
    _ = answer.try_send(Response::from_parts(status, headers, body));
}

async fn forward(mut body: Body, sender: BodySender) {
    loop {
        let abandoned = async {
            sender.disconnected().await;
            Ok(None)
        };
        match abandoned.or(body.frame()).await.map(|frame| frame.map(|frame| frame.into_data())) {
            Ok(Some(Ok(bytes))) => _ = sender.send(bytes).await,
            Ok(Some(Err(frame))) => return sender.finish_with(frame.into_trailers().unwrap_or_default()),
            Ok(None) => return sender.finish(),
            Err(error) => return sender.fail(error),
        }
    }
}

#[track_caller]
fn valid<T>(outcome: Result<T>) -> T {
    match outcome {
        Ok(value) => value,
        Err(error) => panic!("the request is invalid: {error}"),
    }
}

impl fmt::Debug for TestClient {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("TestClient").finish_non_exhaustive()
    }
}
