//! A certificate authority that speaks just enough ACME, on the simulated network. It does not check signatures, which
//! `checks/acme` leaves to Pebble.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, SystemTime};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use eddyline::{Server, time};
use eddyline_http::client::Client;
use eddyline_http::{Http, Json, Request, Response, Result, Router, StatusCode};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair, PublicKeyData};
use serde_json::{Value, json};
use x509_parser::prelude::{FromDer, X509CertificationRequest};

use super::DAY;

pub(super) const URL: &str = "http://127.0.0.1:14000";

#[derive(Clone)]
pub(super) struct Authority(Arc<Mutex<State>>);

pub(super) struct State {
    pub(super) issuer: CertifiedIssuer<'static, KeyPair>,
    pub(super) mood: Mood,
    /// How far its clock is behind.
    pub(super) lag: Duration,
    pub(super) directory_requests: usize,
    pub(super) account_keys: BTreeSet<String>,
    pub(super) contact: Value,
    pub(super) orders: Vec<Order>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mood {
    Willing,
    Down,
    /// Its directory has malformed URLs.
    Garbled,
    /// It cannot reach this host.
    Failing(&'static str),
    /// It refuses orders, and says for how long.
    Limiting(Duration),
}

pub(super) struct Order {
    pub(super) host: String,
    pub(super) placed: SystemTime,
    status: &'static str,
    chain: String,
}

impl Authority {
    pub(super) async fn start() -> Self {
        let mut root = CertificateParams::default();
        root.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let authority = Self(Arc::new(Mutex::new(State {
            issuer: CertifiedIssuer::self_signed(root, KeyPair::generate().unwrap()).unwrap(),
            mood: Mood::Willing,
            lag: Duration::ZERO,
            directory_requests: 0,
            account_keys: BTreeSet::new(),
            contact: Value::Null,
            orders: Vec::new(),
        })));
        let router = Router::new()
            .state(authority.clone())
            .middleware(|request, next| next.call(request).map(|response| response.with_header("replay-nonce", "n")))
            .get("/directory", directory)
            .get("/nonce", |_| "")
            .post("/account", register)
            .post("/account/1", update_contact)
            .post("/order", place_order)
            .post("/order/{id}", |request| describe_order(&state(request), id(request)))
            .post("/authorization/{id}", authorization)
            .post_async("/challenge/{id}", check_challenge)
            .post("/finalize/{id}", issue)
            .post("/chain/{id}", |request| state(request).orders[id(request)].chain.clone());
        Server::bind("127.0.0.1:14000").unwrap().listen(Http::new(router)).await.unwrap();
        authority
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    /// When each order for `host` was placed, counted from the first.
    pub(super) fn orders_for(&self, host: &str) -> Vec<Duration> {
        let times = Vec::from_iter(self.state().orders.iter().filter(|it| it.host == host).map(|it| it.placed));
        times.iter().map(|time| time.duration_since(times[0]).unwrap()).collect()
    }
}

fn directory(request: &Request<'_>) -> Response {
    let mut state = state(request);
    state.directory_requests += 1;
    if state.mood == Mood::Down {
        return StatusCode::SERVICE_UNAVAILABLE.into();
    }
    let flaw = if state.mood == Mood::Garbled { "]" } else { "" };
    let [nonce, account, order] = ["nonce", "account", "order"].map(|path| format!("{flaw}{URL}/{path}"));
    Json(json!({ "newNonce": nonce, "newAccount": account, "newOrder": order })).into()
}

fn register(request: &Request<'_>) -> Response {
    state(request).account_keys.insert(part(request, "protected")["jwk"].to_string());
    Response::from(Json(json!({ "status": "valid" }))).with_header("location", format!("{URL}/account/1"))
}

fn update_contact(request: &Request<'_>) -> Json<Value> {
    state(request).contact = part(request, "payload")["contact"].take();
    Json(json!({ "status": "valid" }))
}

fn place_order(request: &Request<'_>) -> Response {
    let host = part(request, "payload")["identifiers"][0]["value"].as_str().unwrap().to_owned();
    let mut state = state(request);
    state.orders.push(Order { host, placed: time::system_now(), status: "pending", chain: String::new() });
    if let Mood::Limiting(wait) = state.mood {
        let problem = Json(json!({ "type": "urn:ietf:params:acme:error:rateLimited" }));
        return Response::from((StatusCode::TOO_MANY_REQUESTS, problem))
            .with_header("retry-after", wait.as_secs().to_string());
    }
    let id = state.orders.len() - 1;
    describe_order(&state, id).with_header("location", format!("{URL}/order/{id}"))
}

fn describe_order(state: &State, id: usize) -> Response {
    let [authorization, finalize, chain] =
        ["authorization", "finalize", "chain"].map(|path| format!("{URL}/{path}/{id}"));
    let status = state.orders[id].status;
    Json(json!({ "status": status, "authorizations": [authorization], "finalize": finalize, "certificate": chain }))
        .into()
}

fn authorization(request: &Request<'_>) -> Json<Value> {
    let (state, id) = (state(request), id(request));
    let (order, mut challenge) = (&state.orders[id], challenge(id));
    if order.status == "invalid" {
        challenge["error"] = json!({ "detail": "the host did not answer" });
    }
    Json(
        json!({ "identifier": { "type": "dns", "value": order.host }, "status": "pending", "challenges": [challenge] }),
    )
}

fn challenge(id: usize) -> Value {
    json!({ "type": "http-01", "url": format!("{URL}/challenge/{id}"), "token": format!("token{id}"), "status": "pending" })
}

/// Takes its time, so that a test can act while an order is under way.
async fn check_challenge(request: Request<'static>) -> Result<Json<Value>> {
    time::sleep(Duration::from_secs(3)).await;
    let id = id(&request);
    let host = state(&request).orders[id].host.clone();
    let fetch = Client::new().get(format!("http://127.0.0.1:80/.well-known/acme-challenge/token{id}"));
    let answer = fetch.header("host", &host).await?.read_text().await?;
    let mut state = state(&request);
    let is_reached = !matches!(state.mood, Mood::Failing(failing) if failing == host);
    state.orders[id].status =
        if is_reached && answer.starts_with(&format!("token{id}.")) { "ready" } else { "invalid" };
    Ok(Json(challenge(id)))
}

/// Signs a certificate for 90 days.
fn issue(request: &Request<'_>) -> Response {
    let csr = BASE64_URL_SAFE_NO_PAD.decode(part(request, "payload")["csr"].as_str().unwrap()).unwrap();
    let (_, csr) = X509CertificationRequest::from_der(&csr).unwrap();
    let key = P256Key(&csr.certification_request_info.subject_pki.subject_public_key.data);
    let (mut state, id) = (state(request), id(request));
    assert_eq!(state.orders[id].status, "ready");
    let (mut params, now) =
        (CertificateParams::new([state.orders[id].host.clone()]).unwrap(), time::system_now() - state.lag);
    (params.not_before, params.not_after) = (now.into(), (now + 90 * DAY).into());
    let chain = params.signed_by(&key, &state.issuer).unwrap().pem();
    (state.orders[id].status, state.orders[id].chain) = ("valid", chain);
    describe_order(&state, id)
}

struct P256Key<'k>(&'k [u8]);

impl PublicKeyData for P256Key<'_> {
    fn der_bytes(&self) -> &[u8] {
        self.0
    }

    fn algorithm(&self) -> &'static rcgen::SignatureAlgorithm {
        &rcgen::PKCS_ECDSA_P256_SHA256
    }
}

fn state<'r>(request: &'r Request<'_>) -> MutexGuard<'r, State> {
    request.state::<Authority>().state()
}

fn id(request: &Request<'_>) -> usize {
    request.path().rsplit('/').next().unwrap().parse().unwrap()
}

/// The `protected` header or the `payload` of a signed request.
fn part(request: &Request<'_>, name: &str) -> Value {
    let signed: Value = serde_json::from_slice(request.body()).unwrap();
    serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(signed[name].as_str().unwrap()).unwrap()).unwrap()
}
