//! Typed values out of a request's path, query and body. Each failure is a client error that names the cause.

use std::fmt::Display;
use std::str::FromStr;

use http::StatusCode;
use percent_encoding::percent_decode_str;
use serde::de::DeserializeOwned;

use crate::{Error, Request, Result, serialized};

impl Request<'_> {
    /// Decodes and parses the path parameter `{name}`, of the route or else of the nearest mount.
    ///
    /// # Errors
    /// 400 if it does not parse; 500 if the route has no such parameter.
    pub fn param<T: FromStr<Err: Display>>(&self, name: &str) -> Result<T> {
        let mut words = self.params.split(' ');
        let raw = std::iter::from_fn(|| words.next().zip(words.next())).filter(|(found, _)| *found == name).last();
        let (_, raw) = raw.ok_or_else(|| Error::internal(format!("the route has no parameter `{name}`")))?;
        parse(name, &percent_decode_str(raw).decode_utf8().map_err(|error| invalid(name, error))?)
    }

    /// Decodes and parses the query parameter `name`.
    ///
    /// # Errors
    /// 400 if it is missing or does not parse.
    pub fn query<T: FromStr<Err: Display>>(&self, name: &str) -> Result<T> {
        self.optional_query(name)?.ok_or_else(|| Error::bad_request(format!("the parameter `{name}` is missing")))
    }

    /// Decodes and parses the query parameter `name`, if it is there.
    ///
    /// # Errors
    /// 400 if it does not parse.
    pub fn optional_query<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Option<T>> {
        self.query_values(name).next().transpose()
    }

    /// Decodes and parses every query parameter called `name`, as in `?tag=a&tag=b`.
    ///
    /// # Errors
    /// 400 if one does not parse.
    pub fn query_all<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Vec<T>> {
        self.query_values(name).collect()
    }

    /// Deserializes the whole query. Repeated keys fill a `Vec`; mark it `#[serde(default)]` if it may be empty.
    ///
    /// # Errors
    /// 400 if it does not fit `T`.
    pub fn query_as<T: DeserializeOwned>(&self) -> Result<T> {
        serialized::from_form(self.query_string().unwrap_or_default().as_bytes())
            .map_err(|why| Error::bad_request(format!("the query {why}")))
    }

    /// Deserializes a URL-encoded form, as [`query_as`](Self::query_as) does a query.
    ///
    /// # Errors
    /// 415 if the body has another type; 400 if it does not fit `T`.
    pub fn form<T: DeserializeOwned>(&self) -> Result<T> {
        self.expect_type(serialized::FORM, None)?;
        serialized::from_form(self.body()).map_err(|why| Error::bad_request(format!("the form {why}")))
    }

    /// Deserializes a JSON body.
    ///
    /// # Errors
    /// 415 if the body is not labelled as JSON, which stops other sites' forms from posting it; 400 if it does not
    /// fit `T`.
    pub fn json<'r, T: serde::Deserialize<'r>>(&'r self) -> Result<T> {
        self.expect_type(serialized::JSON, Some("json"))?;
        serialized::from_json(self.text()?).map_err(|why| Error::bad_request(format!("the JSON {why}")))
    }

    /// The body as text.
    ///
    /// # Errors
    /// 400 if it is not UTF-8.
    pub fn text(&self) -> Result<&str> {
        str::from_utf8(self.body()).map_err(|error| Error::bad_request(format!("the body is not UTF-8: {error}")))
    }

    fn query_values<T: FromStr<Err: Display>>(&self, name: &str) -> impl Iterator<Item = Result<T>> {
        let pairs = form_urlencoded::parse(self.query_string().unwrap_or_default().as_bytes());
        pairs.filter(move |(found, _)| found == name).map(move |(_, value)| parse(name, &value))
    }

    pub(crate) fn expect_type(&self, expected: &str, suffix: Option<&str>) -> Result<()> {
        let found = self.headers.media_type();
        let has_suffix = found.rsplit_once('+').zip(suffix).is_some_and(|((_, a), b)| a.eq_ignore_ascii_case(b));
        if has_suffix || found.eq_ignore_ascii_case(expected) {
            return Ok(());
        }
        Err(Error::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, format!("the Content-Type must be {expected}")))
    }
}

fn parse<T: FromStr<Err: Display>>(name: &str, text: &str) -> Result<T> {
    text.parse().map_err(|error| invalid(name, error))
}

fn invalid(name: &str, error: impl Display) -> Error {
    Error::bad_request(format!("the parameter `{name}` is invalid: {error}"))
}
