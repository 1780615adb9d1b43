//! Bounds that accept every valid handler, and exist so that the compiler can name the cure for a common slip.
//!
//! The compiler reports a function with the wrong argument in its own words, whatever a trait says. So the argument's
//! type is inferred as `A`, and then fails a bound of its own, which has our message.

use crate::{Next, Request};

/// A function whose argument is `&Request`.
pub trait TakesReference<A> {}

impl<F: Fn(A) -> R, A: RequestReference, R> TakesReference<A> for F {}

/// A function whose argument is `Request<'static>`, and which returns a future.
pub trait TakesOwnership<A> {}

impl<F: Fn(A) -> R, A: OwnedRequest, R: HandlerFuture> TakesOwnership<A> for F {}

/// A function that takes a `Request` and a `Next`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a function that takes a `Request` and a `Next`",
    note = "add ready-made middleware, or any other type that implements `Middleware`, with `layer`"
)]
pub trait MiddlewareFunction<R>: Fn(Request<'_>, Next<'_>) -> R {}

#[diagnostic::do_not_recommend]
impl<F: Fn(Request<'_>, Next<'_>) -> R, R> MiddlewareFunction<R> for F {}

#[diagnostic::on_unimplemented(
    message = "a plain handler takes `&Request`, not `{Self}`",
    note = "add an async function with `get_async`, `post_async` and the like",
    note = "read parameters and the body from the request, with `param`, `query_as`, `json` and the like"
)]
trait RequestReference {}

impl RequestReference for &Request<'_> {}

#[diagnostic::on_unimplemented(
    message = "an async handler takes `Request<'static>`, not `{Self}`",
    note = "add a function that is not async with `get`, `post` and the like"
)]
trait OwnedRequest {}

impl OwnedRequest for Request<'static> {}

#[diagnostic::on_unimplemented(
    message = "this handler is not async",
    note = "write `async |request| ..`, or add it with `get`, `post` and the like"
)]
trait HandlerFuture {}

#[diagnostic::do_not_recommend]
impl<F: Future> HandlerFuture for F {}
