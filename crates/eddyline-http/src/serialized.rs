//! JSON and URL-encoded forms to and from serde's types, with errors that name the field.

use std::fmt::Display;

use serde::{Deserialize, Serialize};

use crate::{Error, Result};

pub(crate) const JSON: &str = "application/json";
pub(crate) const FORM: &str = "application/x-www-form-urlencoded";

/// An error is the end of a sentence about the text.
pub(crate) fn from_json<'t, T: Deserialize<'t>>(text: &'t str) -> Result<T, String> {
    let text = text.strip_prefix('\u{feff}').unwrap_or(text);
    serde_json::from_str(text).map_err(|error| explain::<T>(&mut serde_json::Deserializer::from_str(text), error))
}

/// Repeated keys fill a `Vec`. An error is the end of a sentence about the text.
pub(crate) fn from_form<'t, T: Deserialize<'t>>(text: &'t [u8]) -> Result<T, String> {
    serde_html_form::from_bytes(text)
        .map_err(|error| explain::<T>(serde_html_form::Deserializer::from_bytes(text), error))
}

pub(crate) fn to_json(value: &impl Serialize) -> Result<Vec<u8>> {
    serde_json::to_vec(value).map_err(Error::internal)
}

pub(crate) fn to_form(value: &impl Serialize) -> Result<String> {
    serde_html_form::to_string(value).map_err(Error::internal)
}

/// Adds to any query that `target` already has.
pub(crate) fn append_query(target: &mut String, value: &impl Serialize) -> Result<()> {
    let query = to_form(value)?;
    if !query.is_empty() {
        target.extend([if target.contains('?') { "&" } else { "?" }, &query]);
    }
    Ok(())
}

/// Deserializes again to find the field, because tracking it would slow down every valid request.
#[cold]
fn explain<'t, T: Deserialize<'t>>(again: impl serde::Deserializer<'t>, error: impl Display) -> String {
    let path = serde_path_to_error::deserialize::<_, T>(again).err().map(|error| error.path().to_string());
    match path.filter(|path| path != "." && path != "?") {
        Some(path) => format!("is invalid at `{path}`: {error}"),
        None => format!("is invalid: {error}"),
    }
}
