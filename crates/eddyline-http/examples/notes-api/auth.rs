//! Users and their bearer tokens.

use aws_lc_rs::digest::{SHA256, digest};
use eddyline_http::{Error, Json, Next, Reply, Request, StatusCode};
use rusqlite::OptionalExtension;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::database::Database;
use crate::error::{ApiError, Result};

/// The user whose token a request carries.
#[derive(Clone, Copy)]
struct UserId(i64);

#[derive(Deserialize)]
struct NewUser {
    name: String,
}

pub(crate) async fn sign_up(request: Request<'static>) -> Result<(StatusCode, Json<Value>)> {
    let NewUser { name } = request.json()?;
    if !(1..=64).contains(&name.len()) {
        return Err(ApiError::Invalid("a name has 1 to 64 bytes"));
    }
    let mut secret = [0; 16];
    aws_lc_rs::rand::fill(&mut secret).map_err(Error::internal)?;
    let token = format!("{:032x}", u128::from_be_bytes(secret));

    let (sql, user) = ("INSERT OR IGNORE INTO users (name, token_hash) VALUES (?, ?)", (name, hash(&token)));
    match request.state::<Database>().run(0, move |database| database.execute(sql, user)).await? {
        0 => Err(ApiError::NameTaken),
        _ => Ok((StatusCode::CREATED, Json(json!({ "token": token })))),
    }
}

/// Middleware that refuses a request without a valid token, before its body is read.
pub(crate) async fn require_user(mut request: Request<'static>, next: Next<'static>) -> Result<Reply> {
    let credentials = request.header("authorization").and_then(|value| value.split_once(' '));
    let (_, token) =
        credentials.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).ok_or(ApiError::Unauthorized)?;
    let (sql, token_hash) = ("SELECT id FROM users WHERE token_hash = ?", hash(token));
    let found = request
        .state::<Database>()
        .run(0, move |database| database.query_row(sql, [token_hash], |row| row.get(0)).optional());
    let id = found.await?.ok_or(ApiError::Unauthorized)?;
    request.extensions_mut().insert(UserId(id));
    Ok(next.call(request))
}

/// The id of the user, for a handler behind [`require_user`].
pub(crate) fn user(request: &Request<'_>) -> Result<i64> {
    request.extensions().get::<UserId>().map(|user| user.0).ok_or(ApiError::Unauthorized)
}

/// Only hashes are stored, so a copy of the database lets nobody in.
fn hash(token: &str) -> Vec<u8> {
    digest(&SHA256, token.as_bytes()).as_ref().to_vec()
}
