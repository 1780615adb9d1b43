//! Matching replies to requests.

use std::time::Duration;

use eddyline::channel::Limits;
use eddyline::codec::Lines;
use eddyline::handler::{CallError, Requests};
use eddyline::pipeline::Text;
use eddyline::testing::TestChannel;
use eddyline::{Client, Pipeline, spawn};

use crate::support::*;

/// A line's key is its first character, unless that is `*`.
fn by_initial() -> Requests<Text, char> {
    Requests::<Text, _>::by_key(
        |request| request.chars().next().unwrap(),
        |reply| reply.chars().next().filter(|&key| key != '*'),
    )
}

struct Caller<K> {
    channel: TestChannel,
    requests: Requests<Text, K>,
    log: Log,
}

impl<K: std::hash::Hash + Eq + Clone + 'static> Caller<K> {
    fn new(requests: &Requests<Text, K>) -> Self {
        let log = Log::default();
        let unmatched = log.clone();
        let application = requests.application(move |line, _| unmatched.add(format!("unmatched:{line}")));
        let channel = TestChannel::new(Pipeline::new().then(Lines::new()).finish(application));
        Self { channel, requests: requests.clone(), log }
    }

    fn call(&self, request: &'static str) {
        let log = self.log.clone();
        self.channel.on_loop(|| {
            let reply = self.requests.call(request);
            spawn(async move { log.add(format!("{request}={}", reply.await.unwrap_or_else(|error| format!("{error:?}")))) });
        });
    }
}

#[test]
fn replies_find_their_callers_in_any_order_and_other_messages_pass() {
    let caller = Caller::new(&by_initial());
    ["a?", "b?", "b again"].into_iter().for_each(|request| caller.call(request));
    assert_eq!(caller.channel.take_output(), b"a?\nb?\n");
    caller.channel.receive("*news\nb!\na!\n");
    assert_eq!(caller.log.take(), "b again=DuplicateKey unmatched:*news b?=b! a?=a!");
}

#[test]
fn a_call_that_times_out_frees_its_key_and_its_place() {
    let caller = Caller::new(&by_initial().max_pending(1));
    caller.call("a?");
    caller.channel.advance(Duration::from_secs(29));
    caller.call("b?");
    caller.channel.advance(Duration::from_secs(2));
    caller.channel.receive("a late\n");
    caller.call("a?");
    caller.channel.receive("a!\n");
    assert_eq!(caller.log.take(), "b?=TooMany(1) a?=TimedOut(30s) unmatched:a late a?=a!");
}

#[test]
fn the_late_reply_to_a_call_that_gave_up_goes_to_no_later_call() {
    let caller = Caller::new(&Requests::in_order().timeout(Duration::from_secs(1)));
    caller.call("1");
    caller.channel.advance(Duration::from_secs(2));
    caller.channel.on_loop(|| drop(caller.requests.call("2")));
    caller.call("3");
    caller.channel.receive("one\ntwo\nthree\n");
    assert_eq!(caller.log.take(), "1=TimedOut(1s) 3=three");
}

#[test]
fn the_end_of_a_connection_fails_its_calls_at_once_and_the_next_one_starts_clean() {
    let requests = Requests::in_order();
    for end in [TestChannel::end_input, TestChannel::reset, |channel: &TestChannel| channel.receive(b"\xff\n")] {
        let caller = Caller::new(&requests);
        caller.call("1");
        caller.call("2");
        caller.channel.receive("one\n");
        end(&caller.channel);
        caller.call("3");
        let log = caller.log.take();
        assert!(log.starts_with("1=one 2=Lost(") && log.ends_with("3=NotConnected"), "{log}");
    }
}

#[test]
fn a_request_past_the_backlog_limit_is_refused_and_the_others_go_on() {
    let caller = Caller::new(&Requests::in_order());
    let limits = Limits { high_water_bytes: 2, low_water_bytes: 0, max_backlog_bytes: 4, ..Limits::default() };
    caller.channel.control().set_limits(limits);
    caller.channel.set_window(Some(0));
    ["one", "two", "three"].into_iter().for_each(|request| caller.call(request));
    caller.channel.set_window(None);
    caller.channel.receive("1\n2\n");
    assert_eq!(caller.log.take(), "three=Full(4) one=1 two=2");
}

on_both_drivers! {
    fn thousands_of_calls_share_a_connection(backend) {
        let server = start(server(backend), shout);
        let address = server.address().clone();
        block_on(backend, async move {
            let requests = Requests::in_order();
            assert!(matches!(requests.call("early").await, Err(CallError::NotConnected)));
            let pipeline = Pipeline::new().then(Lines::new()).finish(requests.application(|_, _| {}));
            Client::new().connect(address, pipeline).await.unwrap();
            let calls: Vec<_> = (0..20_000).map(|number| requests.call(format!("n{number}"))).collect();
            for (number, call) in calls.into_iter().enumerate() {
                assert_eq!(call.await.unwrap(), format!("N{number}"));
            }
        });
    }
}
