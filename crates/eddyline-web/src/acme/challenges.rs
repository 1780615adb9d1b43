//! The HTTP-01 challenge: an authority proves that this server has a host by fetching a token's answer from it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};

use eddyline::sync::lock;
use eddyline_http::{Request, Response};

const PATH_PREFIX: &str = "/.well-known/acme-challenge/";

/// The answer to each token that an authority may ask for at this moment. Clones share them.
#[derive(Clone, Default)]
pub(crate) struct Challenges(Arc<Mutex<HashMap<String, String>>>);

/// One token is answered until this is dropped.
pub(super) struct Offer {
    challenges: Challenges,
    token: String,
}

impl Challenges {
    /// The response to an authority's request. Any other token is left to the sites, which may serve it for another
    /// ACME client.
    #[inline]
    pub(crate) fn answer(&self, request: &Request<'_>) -> Option<Response> {
        let token = request.path().strip_prefix(PATH_PREFIX)?;
        self.answers().get(token).cloned().map(Response::text)
    }

    pub(super) fn offer(&self, token: &str, answer: &str) -> Offer {
        self.answers().insert(token.to_owned(), answer.to_owned());
        Offer { challenges: self.clone(), token: token.to_owned() }
    }

    fn answers(&self) -> MutexGuard<'_, HashMap<String, String>> {
        lock(&self.0)
    }
}

impl Drop for Offer {
    fn drop(&mut self) {
        self.challenges.answers().remove(&self.token);
    }
}
