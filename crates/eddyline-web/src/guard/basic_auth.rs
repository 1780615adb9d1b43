//! HTTP's Basic authentication (RFC 7617).

use std::sync::{Arc, OnceLock};

use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT;
use eddyline_http::{Error, Request, Response, Result, StatusCode};

use super::PasswordFile;

/// `htpasswd` takes no longer one, and the time to hash one grows with its length.
const MAX_PASSWORD_BYTES: usize = 256;

pub(crate) struct BasicAuth {
    passwords: Arc<PasswordFile>,
    challenge: String,
}

/// The access log attaches this to a request, to learn who has logged in.
#[derive(Clone, Default)]
pub(crate) struct VerifiedUser(pub(crate) Arc<OnceLock<Vec<u8>>>);

struct Credentials {
    user: Vec<u8>,
    password: Vec<u8>,
}

impl BasicAuth {
    /// The `realm` has no control character.
    pub(crate) fn new(passwords: Arc<PasswordFile>, realm: &str) -> Self {
        let realm = realm.replace('\\', r"\\").replace('"', r#"\""#);
        Self { passwords, challenge: format!(r#"Basic realm="{realm}", charset="UTF-8""#) }
    }

    /// Whether the request's password is known to be right, with no need to wait.
    pub(super) fn remembers(&self, request: &Request<'_>) -> bool {
        let known = Credentials::of(request).filter(|given| self.passwords.remembers(&given.user, &given.password));
        known.map(|credentials| credentials.note_as_verified(request)).is_some()
    }

    pub(super) async fn verify(&self, request: &Request<'_>) -> Result<bool> {
        let Some(credentials) = Credentials::of(request) else { return Ok(false) };
        let is_right = self.passwords.verify(&credentials.user, &credentials.password).await?;
        if is_right {
            credentials.note_as_verified(request);
        }
        Ok(is_right)
    }

    pub(super) fn challenge(&self) -> Response {
        Response::from(Error::from(StatusCode::UNAUTHORIZED)).with_header("www-authenticate", &self.challenge)
    }
}

impl Credentials {
    fn of(request: &Request<'_>) -> Option<Self> {
        let (scheme, encoded) = request.header("authorization")?.split_once(' ')?;
        // With a second field, a back end might take another user for the one that was verified.
        let is_only = request.headers().get_all("authorization").count() == 1;
        let encoded = (is_only && scheme.eq_ignore_ascii_case("basic")).then_some(encoded.trim())?;
        let mut user = STANDARD_PAD_INDIFFERENT.decode(encoded).ok()?;
        let password = user.split_off(user.iter().position(|&byte| byte == b':')? + 1);
        user.pop();
        (password.len() <= MAX_PASSWORD_BYTES).then_some(Self { user, password })
    }

    fn note_as_verified(self, request: &Request<'_>) {
        if let Some(VerifiedUser(slot)) = request.extensions().get() {
            _ = slot.set(self.user);
        }
    }
}
