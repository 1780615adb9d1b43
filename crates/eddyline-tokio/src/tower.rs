//! A tower service as an HTTP service.

use std::any::Any;
use std::future::poll_fn;
use std::net::SocketAddr;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use bytes::{Buf, Bytes};
use eddyline_http::{Body, Error, IntoReply, Reply, Request, Response, Service};
use http::header::CONTENT_LENGTH;
use http_body::{Frame, SizeHint};

use crate::runtime::Reactor;
use crate::{BoxError, grpc, upgrade};

/// Serves a tower service, such as an axum `Router` or tonic's `Routes`, alone or mounted in a router.
///
/// The service sees the whole path, wherever it is mounted. Bodies stream both ways, upgrades work as they do under
/// hyper, and `grpc-timeout` is enforced. An error from the service is a 500.
#[derive(Clone, Debug)]
pub struct Tower<S> {
    service: S,
    reactor: Reactor,
}

impl<S> Tower<S> {
    /// Wraps `service`, which is cloned for each request.
    ///
    /// # Panics
    /// If no tokio runtime is current and one cannot be started.
    pub fn new<B>(mut service: S) -> Self
    where
        S: tower_service::Service<http::Request<Body>, Response = http::Response<B>> + 'static,
    {
        prepare(&mut service);
        Self { service, reactor: Reactor::find() }
    }
}

impl<S, B> Service for Tower<S>
where
    S: tower_service::Service<http::Request<Body>, Response = http::Response<B>> + Clone + Send + Sync + 'static,
    S::Error: Into<BoxError>,
    B: http_body::Body<Error: Into<BoxError>> + Send + 'static,
{
    fn call(&self, request: Request<'_>) -> Reply {
        self.reactor.make_current();
        let (service, peer, local) = (self.service.clone(), request.connection().peer, request.connection().local);
        let mut request = match http::Request::try_from(request) {
            Ok(request) => request,
            Err(error) => return error.into_reply(),
        };
        if let Some(peer) = peer {
            tell_peer(&mut request, peer, local);
        }
        if upgrade::is_asked_for(&request) {
            Reply::later(upgrade::offer(request, async |request| call(service, request).await.map(convert)))
        } else if let Some(deadline) = grpc::deadline(request.headers()) {
            Reply::later(grpc::within(deadline, call(service, request)))
        } else {
            Reply::later(async { call(service, request).await.map(convert) })
        }
    }
}

/// Builds a router's routes now, as its own server would, rather than again for each request.
#[allow(unused_variables, reason = "each feature uses it")]
fn prepare(service: &mut dyn Any) {
    #[cfg(feature = "axum")]
    if let Some(router) = service.downcast_mut::<axum::Router>() {
        *router = std::mem::take(router).with_state(());
    }
    #[cfg(feature = "tonic")]
    if let Some(routes) = service.downcast_mut::<tonic::service::Routes>() {
        *routes = std::mem::take(routes).prepare();
    }
}

#[allow(unused_variables, reason = "each feature uses them")]
fn tell_peer(request: &mut http::Request<Body>, peer: SocketAddr, local_addr: Option<SocketAddr>) {
    #[cfg(feature = "tonic")]
    if grpc::is_grpc(request.headers()) {
        let info = tonic::transport::server::TcpConnectInfo { local_addr, remote_addr: Some(peer) };
        request.extensions_mut().insert(info);
    }
    #[cfg(feature = "axum")]
    request.extensions_mut().insert(axum::extract::ConnectInfo(peer));
}

async fn call<S>(mut service: S, request: http::Request<Body>) -> Result<S::Response, Error>
where
    S: tower_service::Service<http::Request<Body>, Error: Into<BoxError>>,
{
    poll_fn(|context| service.poll_ready(context)).await.map_err(Error::internal)?;
    service.call(request).await.map_err(Error::internal)
}

/// Most bodies are one piece that is ready. Taking it now lets the server send it together with its head.
fn convert<B>(response: http::Response<B>) -> Response
where
    B: http_body::Body<Error: Into<BoxError>> + Send + 'static,
{
    if matches!(response.body().size_hint().exact(), None | Some(0)) {
        return response.into();
    }
    let (mut head, body) = response.into_parts();
    let mut rest = Box::pin(body);
    // If it is not ready, the server polls it again with a real waker.
    let first = match rest.as_mut().poll_frame(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(Some(Ok(frame))) => Some(frame.map_data(into_bytes)),
        Poll::Ready(Some(Err(error))) => return Error::internal(error).into(),
        Poll::Ready(None) => return http::Response::from_parts(head, Body::empty()).into(),
        Poll::Pending => None,
    };
    let body = match first {
        Some(frame) if frame.is_data() && rest.is_end_stream() => {
            head.headers.remove(CONTENT_LENGTH);
            frame.into_data().unwrap_or_default().into()
        }
        first => Body::stream(Resumed { first, rest }),
    };
    Response::from_http(&head, body)
}

fn into_bytes(mut data: impl Buf) -> Bytes {
    data.copy_to_bytes(data.remaining())
}

/// A body whose first frame has already been taken.
struct Resumed<B> {
    first: Option<Frame<Bytes>>,
    rest: Pin<Box<B>>,
}

impl<B: http_body::Body> http_body::Body for Resumed<B> {
    type Data = Bytes;
    type Error = B::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        match self.first.take() {
            Some(frame) => Poll::Ready(Some(Ok(frame))),
            None => self.rest.as_mut().poll_frame(context).map_ok(|frame| frame.map_data(into_bytes)),
        }
    }

    fn size_hint(&self) -> SizeHint {
        let taken = self.first.as_ref().and_then(Frame::data_ref).map_or(0, Bytes::len) as u64;
        self.rest.size_hint().exact().map(|rest| SizeHint::with_exact(taken + rest)).unwrap_or_default()
    }
}
