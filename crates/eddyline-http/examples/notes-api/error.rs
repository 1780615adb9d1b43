//! The failures of this API, in the form that `JsonErrors` gives to all others: `{"error": "..."}`.

use eddyline::stage;
use eddyline_http::{Error, Json, Response, StatusCode};
use serde_json::json;

pub(crate) type Result<T, E = ApiError> = std::result::Result<T, E>;

/// The failures of this API. Handlers return it, and use `?` on whatever converts into it.
#[derive(Debug)]
pub(crate) enum ApiError {
    Unauthorized,
    NotFound,
    NameTaken,
    Invalid(&'static str),
    Http(Error),
}

impl From<ApiError> for Response {
    fn from(error: ApiError) -> Self {
        let failure = |status, message| Self::from(Json(json!({ "error": message }))).with_status(status);
        match error {
            ApiError::Unauthorized => {
                failure(StatusCode::UNAUTHORIZED, "a valid token is needed").with_header("www-authenticate", "Bearer")
            }
            ApiError::NotFound => failure(StatusCode::NOT_FOUND, "there is no such note or attachment"),
            ApiError::NameTaken => failure(StatusCode::CONFLICT, "that name is taken"),
            ApiError::Invalid(rule) => failure(StatusCode::UNPROCESSABLE_ENTITY, rule),
            ApiError::Http(error) => error.into(),
        }
    }
}

impl From<Error> for ApiError {
    fn from(error: Error) -> Self {
        Self::Http(error)
    }
}

impl From<stage::Error> for ApiError {
    fn from(error: stage::Error) -> Self {
        Self::Http(error.into())
    }
}

impl From<rusqlite::Error> for ApiError {
    fn from(error: rusqlite::Error) -> Self {
        match error {
            rusqlite::Error::QueryReturnedNoRows => Self::NotFound,
            error => Self::Http(Error::internal(error)),
        }
    }
}
