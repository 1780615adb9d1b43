//! Reading and setting cookies.

use cookie::{Cookie, SameSite};
use percent_encoding::percent_decode_str;

use crate::{Request, Response};

/// Browsers take a cookie whose name starts with one of these only over TLS, and the first only from the host itself.
const PROTECTED_PREFIXES: [&str; 2] = ["__Host-", "__Secure-"];

impl Request<'_> {
    /// The decoded value of the cookie `name`. Of several, it is the first, which has the most specific path.
    pub fn cookie(&self, name: &str) -> Option<String> {
        self.cookies().find(|cookie| cookie.name() == name).map(|cookie| cookie.value().to_owned())
    }

    /// Every cookie, decoded. A malformed one, which another application on the domain may have set, is skipped.
    pub fn cookies(&self) -> impl Iterator<Item = Cookie<'_>> {
        let pairs = self.headers().get_all("cookie").flat_map(|line| line.split(|&byte| byte == b';'));
        pairs.filter_map(parse)
    }
}

impl Response {
    /// Sets a cookie: a name and a value, or a [`Cookie`] with attributes. Both name and value are percent-encoded.
    ///
    /// Unless the cookie says otherwise, it gets `Path=/`, `HttpOnly` and `SameSite=Lax`, so that scripts cannot read it
    /// and other sites' forms cannot use it.
    #[must_use]
    pub fn with_cookie<'c>(self, cookie: impl Into<Cookie<'c>>) -> Self {
        let mut cookie = cookie.into();
        if cookie.path().is_none() {
            cookie.set_path("/");
        }
        cookie.set_http_only(cookie.http_only().unwrap_or(true));
        cookie.set_same_site(cookie.same_site().unwrap_or(SameSite::Lax));
        // Browsers ignore a cookie with such a name unless it is marked as secure.
        if PROTECTED_PREFIXES.iter().any(|prefix| cookie.name().starts_with(prefix)) {
            cookie.set_secure(true);
        }
        self.with_header("set-cookie", cookie.encoded().to_string())
    }

    /// Makes the browser delete a cookie. Give its name, or a [`Cookie`] with the path and domain that it was set with.
    #[must_use]
    pub fn without_cookie<'c>(self, cookie: impl Into<Cookie<'c>>) -> Self {
        let mut cookie = cookie.into();
        cookie.make_removal();
        self.with_cookie(cookie)
    }
}

fn parse(pair: &[u8]) -> Option<Cookie<'_>> {
    let (name, value) = str::from_utf8(pair).ok()?.split_once('=')?;
    let (name, value) = (name.trim_ascii(), value.trim_ascii());
    // Quotes go before decoding, since escaped ones are a part of the value.
    let value = value.strip_prefix('"').and_then(|value| value.strip_suffix('"')).unwrap_or(value);
    let decode = |text| percent_decode_str(text).decode_utf8().ok();
    let cookie = Cookie::new(decode(name)?, decode(value)?);
    // A browser lets any subdomain set `__%48ost-id`, which must not pass for `__Host-id`.
    let gains_prefix = |prefix: &&str| cookie.name().starts_with(prefix) && !name.starts_with(prefix);
    (!name.is_empty() && !PROTECTED_PREFIXES.iter().any(gains_prefix)).then_some(cookie)
}
