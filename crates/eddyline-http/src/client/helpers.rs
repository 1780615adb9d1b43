//! Queries and forms for requests, and whole bodies from responses.

use bytes::Bytes;
use http::StatusCode;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Fetch;
use crate::error::BoxError;
use crate::request::DEFAULT_MAX_BODY_BYTES;
use crate::{Error, Response, Result, serialized};

impl Fetch {
    /// Adds parameters to the URL's query, from a struct, a map or a list of pairs. A `Vec` repeats its key.
    pub fn query(self, parameters: &impl Serialize) -> Self {
        self.edit(|draft| serialized::append_query(&mut draft.target, parameters))
    }

    /// Sets the body to `fields` as a URL-encoded form, and the type to match.
    pub fn form(self, fields: &impl Serialize) -> Self {
        self.header("content-type", serialized::FORM).edit(|draft| {
            draft.body = serialized::to_form(fields)?.into();
            Ok(())
        })
    }
}

/// For a response from another server. Each error has status 502 or 504, and a cause that only the log sees.
impl Response {
    /// Passes a response on only if its status is 2xx.
    ///
    /// # Errors
    /// For any other status.
    pub fn error_for_status(self) -> Result<Self> {
        if self.status.is_success() { Ok(self) } else { Err(unusable(format!("the server answered {}", self.status))) }
    }

    /// Waits for the whole body. For one over 16 MiB, use [`Body::collect`](crate::Body::collect) or read it in chunks.
    ///
    /// # Errors
    /// If the body is too long, stalls or is cut short.
    #[doc(alias = "bytes")]
    pub async fn read_bytes(self) -> Result<Bytes> {
        let collected = self.body.collect(DEFAULT_MAX_BODY_BYTES).await;
        collected.map_err(|error| if error.status().is_server_error() { error } else { unusable(error) })
    }

    /// Waits for the whole body, as text.
    ///
    /// # Errors
    /// As for [`read_bytes`](Self::read_bytes), and if it is not UTF-8.
    pub async fn read_text(self) -> Result<String> {
        String::from_utf8(self.read_bytes().await?.into()).map_err(unusable)
    }

    /// Waits for the whole body, and deserializes it from JSON whatever its status and type.
    ///
    /// # Errors
    /// As for [`read_text`](Self::read_text), and if it does not fit `T`.
    #[doc(alias = "json")]
    pub async fn read_json<T: DeserializeOwned>(self) -> Result<T> {
        let status = self.status;
        serialized::from_json(&self.read_text().await?)
            .map_err(|why| unusable(format!("the JSON of a response with status {} {why}", status.as_u16())))
    }
}

fn unusable(cause: impl Into<BoxError>) -> Error {
    Error::from(StatusCode::BAD_GATEWAY).caused_by(cause)
}
