//! The checks can fail: each of these faults, planted under the HTTP server or around the proxy, is caught and replays from its seed.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;
use std::time::Duration;

use eddyline::pipeline::{Context, Input, Payload, Sink, Stream};
use eddyline::{Event, Handler, Pipeline, spawn, time};
use eddyline_http::{Body, Http, IntoReply, Proxy, Reply, Request, Service};

use crate::memory::take_turn;
use crate::requests::{self, Front};
use crate::run::{Scenario, check_in_turn};
use crate::servers::http;

/// Each shows only when the network or a client misbehaves.
#[derive(Clone, Copy, PartialEq)]
enum Fault {
    LosesALoneByte,
    MissesThatThePeerReadsAgain,
    IgnoresTheEndOfInput,
    LeaksATimerOnError,
    LeaksABufferOnError,
}

impl Handler<Stream> for Fault {
    type Above = Stream;

    fn read(&mut self, input: Input<'_>, context: &mut Context<'_, Stream, Self>) {
        if *self == Self::LosesALoneByte && matches!(input.bytes(), [b'a'..=b'p']) {
            input.take_all();
        } else {
            context.fire(self, input);
        }
    }

    fn write(&mut self, payload: Payload<'_>, below: &mut dyn Sink<Stream>) {
        below.write(payload);
    }

    fn event(&mut self, event: Event, context: &mut Context<'_, Stream, Self>) {
        match (*self, &event) {
            (Self::MissesThatThePeerReadsAgain, Event::Writability(true)) => return,
            (Self::IgnoresTheEndOfInput, Event::EndOfInput) if context.backlog() > 0 => return,
            (Self::LeaksATimerOnError, Event::Error(_)) => _ = time::after(Duration::from_secs(60), || ()),
            (Self::LeaksABufferOnError, Event::Error(_)) => _ = std::hint::black_box(vec![0_u8; 100]).leak(),
            _ => {}
        }
        context.pass(self, event);
    }
}

#[track_caller]
fn assert_caught(wrap: fn(Pipeline) -> Pipeline, complaint: &str) {
    assert_fails(async move |run| http::scenario(run, wrap).await, complaint);
}

#[track_caller]
fn assert_caught_in_proxy(wrap: fn(Proxy) -> Http, complaint: &str) {
    assert_fails(async move |run| requests::proxied(run, Front::Http2, wrap).await, complaint);
}

#[track_caller]
fn assert_fails(scenario: impl Scenario, complaint: &str) {
    // A run frees what is left of the loops before it. If another test's came in between, that could hide a small leak.
    let _turn = take_turn();
    let failure = |seed| {
        let panic = catch_unwind(AssertUnwindSafe(|| check_in_turn(seed, scenario)));
        panic.err().map(|panic| *panic.downcast::<String>().unwrap())
    };
    let is_caught = |seed| failure(seed).is_some_and(|message| message.contains(complaint));
    let seed = (0..300).find(|&seed| is_caught(seed)).unwrap_or_else(|| panic!("no seed said `{complaint}`"));
    assert!(is_caught(seed), "seed {seed} does not replay");
}

#[test]
fn a_lost_byte_is_caught() {
    assert_caught(|pipeline| pipeline.on(Fault::LosesALoneByte), "wrong bytes");
}

#[test]
fn a_response_that_stalls_is_caught() {
    assert_caught(|pipeline| pipeline.on(Fault::MissesThatThePeerReadsAgain), "neither answered nor closed");
}

#[test]
fn a_connection_that_is_never_closed_is_caught() {
    assert_caught(|pipeline| pipeline.on(Fault::IgnoresTheEndOfInput), "neither answered nor closed");
}

#[test]
fn a_leaked_timer_is_caught() {
    assert_caught(|pipeline| pipeline.on(Fault::LeaksATimerOnError), "leaked timers: 1");
}

#[test]
fn a_leaked_buffer_is_caught() {
    assert_caught(|pipeline| pipeline.on(Fault::LeaksABufferOnError), "leaked 100 bytes");
}

#[test]
fn a_proxy_that_repeats_any_request_is_caught() {
    let wrap = |proxy: Proxy| {
        Http::new(move |request: Request<'_>| {
            let (again, second) = (Request::new(request.method().clone(), request.target(), ""), proxy.clone());
            let is_failure = |response: &eddyline_http::Response| response.status == 502;
            proxy.call(request).and_then(move |it| if is_failure(&it) { second.call(again) } else { it.into_reply() })
        })
    };
    assert_caught_in_proxy(wrap, "ran too often");
}

#[test]
fn a_proxy_that_ends_a_cut_response_as_if_it_were_whole_is_caught() {
    let wrap = |proxy: Proxy| {
        Http::new(move |request: Request<'_>| {
            proxy.call(request).map(|mut response| {
                let (sender, copy) = Body::channel(None);
                let mut body = std::mem::replace(&mut response.body, copy);
                response.headers.remove("content-length");
                spawn(async move {
                    while let Ok(Some(chunk)) = body.chunk().await {
                        sender.push(&chunk);
                    }
                    sender.finish();
                });
                response
            })
        })
    };
    assert_caught_in_proxy(wrap, "wrong bytes");
}

#[test]
fn a_proxy_that_gives_one_client_the_answer_for_another_is_caught() {
    let wrap = |proxy: Proxy| {
        let previous = Mutex::new(None);
        Http::new(move |request: Request<'_>| -> Reply {
            let target = previous.lock().unwrap().replace(request.target().to_owned());
            match target.filter(|_| request.method() == "GET") {
                Some(target) => proxy.call(Request::new(request.method().clone(), &target, "")),
                None => proxy.call(request),
            }
        })
    };
    assert_caught_in_proxy(wrap, "the answer to another request");
}
