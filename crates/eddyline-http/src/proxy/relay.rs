//! One request's way through a proxy: from the client's form to a back end's, and the response back.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use eddyline::latency::Timing;
use eddyline::time;
use http::{StatusCode, Version};

use super::back_end::Local;
use super::fields::{self, Policy};
use super::gather::{DEFAULT_MAX_BYTES, gather};
use super::links::{Links, PublicName, strip_segments};
use super::private::Owner;
use super::{BackEnd, RequestBodies, Settings, balance, target, tunnel};
use crate::client::{Answer, Failure, Message, OwnedPool};
use crate::{Author, Body, Error, Headers, IntoReply, Reply, Request, Response, Result, sideband};

/// A proxy as one loop runs it.
pub(super) struct Relay {
    settings: Arc<Settings>,
    /// For each back end.
    locals: Vec<Rc<Local>>,
    policy: Policy,
    gathers_unknown_lengths: bool,
    /// Counts requests, so that back ends which tie take turns.
    turn: Cell<usize>,
}

/// What has to be remembered about a request until its response starts.
struct Job {
    relay: Rc<Relay>,
    /// For a consistent hash.
    key: Option<u64>,
    client: Owner,
    /// The request authenticates its connection to the back end.
    needs_private_pool: bool,
    public_name: Option<Box<PublicName>>,
    upgrade: Option<String>,
}

impl Relay {
    pub(super) fn new(settings: Arc<Settings>) -> Self {
        let back_ends = &settings.back_ends;
        back_ends.iter().for_each(BackEnd::start);
        let all_use_http2 = back_ends.iter().all(BackEnd::may_use_http2);
        let keeps_host = settings.keeps_host.unwrap_or_else(|| !back_ends.iter().any(|it| it.origin().is_secure()));
        Self {
            locals: back_ends.iter().map(BackEnd::local).collect(),
            policy: Policy { keeps_host, trusts_forwarded: settings.trusts_forwarded, passes_te: all_use_http2 },
            gathers_unknown_lengths: settings.bodies == RequestBodies::GatherUnknownLengths && !all_use_http2,
            turn: Cell::new(0),
            settings,
        }
    }

    pub(super) fn begin(self: Rc<Self>, request: &mut Request<'_>) -> Result<Reply> {
        let base = self.settings.back_ends[0].base();
        let target = target::for_back_end(request, base)?;
        let mut message = Message::new(request.method(), &target, request.headers().as_bytes().len());
        let findings = fields::copy_request(request, self.policy, &mut message);
        findings.upgrade.iter().for_each(|protocols| message.ask_to_upgrade(protocols));
        // HTTP calls PUT and DELETE idempotent too, but applications often are not, and the proxy cannot tell.
        message.is_harmless = request.method().is_safe();
        let client = Arc::downgrade(&request.connection);
        message.caller = (request.version() >= Version::HTTP_2).then_some(client.as_ptr().addr());
        let job = Job {
            key: self.settings.balance.key(request),
            client,
            needs_private_pool: message.continues_handshake,
            public_name: base.map(|_| public_name(request, &target)),
            upgrade: findings.upgrade,
            relay: self,
        };

        let body = request.take_body();
        let (len, is_whole) =
            (body.exact_len().or_else(|| request.headers().content_length()), body.as_bytes().is_some());
        let Self { settings, gathers_unknown_lengths, .. } = &*job.relay;
        if !is_whole && (settings.bodies == RequestBodies::GatherAll || (len.is_none() && *gathers_unknown_lengths)) {
            let by_default = DEFAULT_MAX_BYTES.max(request.max_body_bytes as u64);
            let max_bytes = settings.max_gathered_bytes.unwrap_or(by_default);
            return Ok(Reply::later(job.gather_and_send(message, body, len, max_bytes)));
        }
        // The client is asked for its body only when that is first read, so the back end's answer decides.
        if findings.expects_continue && !is_whole {
            message.push("expect", b"100-continue");
            message.expects_continue = true;
        }
        message.set_body(body, len);
        Ok(Reply::later(job.send(message)))
    }
}

fn public_name(request: &Request<'_>, target: &str) -> Box<PublicName> {
    let prefix = request.target()[..request.mount_len].trim_end_matches('/');
    let host = request.header("host").unwrap_or_default().to_owned();
    Box::new(PublicName {
        has_paths_like_prefix: strip_segments(target, prefix).is_some(),
        prefix: prefix.into(),
        host,
    })
}

impl Job {
    async fn gather_and_send(
        self,
        mut message: Box<Message>,
        body: Body,
        len: Option<u64>,
        max_bytes: u64,
    ) -> Result<Reply> {
        let (whole, _reservation) = gather(body, len, max_bytes).await?;
        let len = whole.exact_len();
        message.set_body(whole, len);
        self.send(message).await
    }

    /// Tries one back end after another, until one has been given the request.
    async fn send(self, mut message: Box<Message>) -> Result<Reply> {
        let Relay { settings, locals, turn, .. } = &*self.relay;
        let turn = turn.replace(turn.get().wrapping_add(1));
        let (mut tried, mut last_error, mut was_shed) = (Vec::new(), None, false);
        while let Some((index, is_available)) = balance::choose(&settings.back_ends, &tried, self.key, turn) {
            // An excess goes neither to a back end that is failing, nor to one that does not have the key.
            if was_shed && (!is_available || self.key.is_some()) {
                break;
            }
            let (back_end, local) = (&settings.back_ends[index], &*locals[index]);
            let mut permit = None;
            if settings.sheds {
                permit = back_end.0.shedder.admit(!message.streams());
                was_shed = permit.is_none();
            }
            if !was_shed {
                back_end.0.health.note_attempt();
                back_end.0.requests.fetch_add(1, Ordering::Relaxed);
                sideband::note_back_end(local.url.clone());
                message.in_progress = Some(back_end.0.in_progress.clone());
                let private = self.private_pool(back_end, local);
                let began = Timing::is_on().then(time::recent);
                let outcome = private.as_deref().unwrap_or(&local.pool).get().send(message, send_early_hints).await;
                if let Some(began) = began.filter(|_| !matches!(outcome, Err(Failure::Unsent(..)))) {
                    back_end.0.latency.record(time::recent() - began, 1);
                }
                let has_worked = judge(&outcome, back_end);
                permit.into_iter().for_each(|permit| permit.finish(has_worked));
                (message, last_error) = match outcome {
                    Ok(Answer { response, switched: None }) => return Ok(self.adapt(response, back_end).into_reply()),
                    Ok(answer) => return Box::pin(self.switch(answer, back_end)).await,
                    Err(Failure::Unsent(message, error)) => (message, Some(error)),
                    Err(failure) => return Err(failure.into()),
                };
            }
            tried.push(index);
        }
        Err(last_error.filter(|_| !was_shed).unwrap_or_else(overloaded))
    }

    fn private_pool(&self, back_end: &BackEnd, local: &Local) -> Option<Rc<OwnedPool>> {
        let known = local.private.find(&self.client);
        if known.is_some() || !self.needs_private_pool {
            return known;
        }
        let pool = Rc::new(back_end.0.settings.new_pool());
        // Another proxy in front sends many users' requests on one connection.
        if !self.relay.policy.trusts_forwarded {
            local.private.keep(self.client.clone(), pool.clone());
        }
        Some(pool)
    }

    /// Makes a back end's response fit for the client.
    fn adapt(&self, mut response: Response, back_end: &BackEnd) -> Response {
        response.author = Author::BackEnd;
        let public = self.public_name.as_deref();
        if fields::strip_response(&mut response.headers, public.is_some()) {
            let links = Links { origin: back_end.origin(), base: back_end.base().unwrap_or_default(), public };
            response.headers = links.rewrite(&response.headers);
        }
        // A client drops an event that is cut short and connects again, so such a stream may be ended at any time.
        if response.body.exact_len().is_none()
            && response.headers.media_type().eq_ignore_ascii_case("text/event-stream")
        {
            response.body.make_endless();
        }
        response
    }

    async fn switch(&self, Answer { response, switched }: Answer, back_end: &BackEnd) -> Result<Reply> {
        let connection = switched.expect("the back end has switched").await?;
        let offered = self.upgrade.as_deref().unwrap_or_default();
        let was_offered = |chosen: &str| offered.split(", ").any(|offer| offer.eq_ignore_ascii_case(chosen));
        if !response.headers.contains("upgrade") || !response.headers.list("upgrade").all(was_offered) {
            return Err(back_end
                .origin()
                .failed(std::io::Error::other("it switched to a protocol that was not offered")));
        }
        let (is_websocket, in_progress) =
            (response.headers.lists("upgrade", "websocket"), back_end.0.in_progress.clone());
        Ok(Reply::upgrade(response, move || tunnel::to(connection, is_websocket, in_progress)))
    }
}

/// Notes what `outcome` says about the health of `back_end`, and returns whether that has done the request's work.
fn judge(outcome: &Result<Answer, Failure>, back_end: &BackEnd) -> bool {
    let health = &back_end.0.health;
    match outcome {
        Ok(Answer { response: Response { status, .. }, .. }) if matches!(status.as_u16(), 502..=504) => {
            health.note_failure(format_args!("it answered {status}"), false);
        }
        Ok(_) => {
            health.note_success();
            return true;
        }
        Err(failure) if matches!(failure.error().status(), StatusCode::BAD_GATEWAY | StatusCode::GATEWAY_TIMEOUT) => {
            health.note_failure(failure.error(), matches!(failure, Failure::Unsent(..)));
        }
        // The pool was full, or the client's body failed.
        Err(_) => {}
    }
    false
}

fn send_early_hints(mut fields: Headers<'static>) {
    fields::strip_response(&mut fields, false);
    fields.remove("content-length");
    sideband::send_early_hints(fields);
}

fn overloaded() -> Error {
    Error::new(StatusCode::SERVICE_UNAVAILABLE, "the server is overloaded; try again later")
        .retry_after(Duration::from_secs(1))
}
