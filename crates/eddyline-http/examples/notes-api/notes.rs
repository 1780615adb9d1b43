//! The handlers for notes. Each query names the owner, so no user can reach another's.

use eddyline_http::{Json, Request, Response, StatusCode};
use rusqlite::Row;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::auth::user;
use crate::database::Database;
use crate::error::{ApiError, Result};
use crate::events::Subscribers;

const MAX_NOTE_BYTES: usize = 64 << 10;

#[derive(Serialize)]
pub(crate) struct Note {
    id: i64,
    text: String,
    tags: Vec<String>,
    attachment: Option<String>,
}

#[derive(Deserialize)]
struct NewNote {
    text: String,
    #[serde(default)]
    tags: Vec<String>,
}

/// `?tag=a&tag=b&after=7` gives the first hundred notes after the id 7 that have both tags.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Filter {
    tag: Vec<String>,
    after: i64,
}

pub(crate) async fn list(request: Request<'static>) -> Result<Json<Vec<Note>>> {
    let sql = "SELECT id, text, tags, file_name FROM notes WHERE owner = ? AND id > ?
               AND NOT EXISTS (SELECT value FROM json_each(?) EXCEPT SELECT value FROM json_each(tags))
               ORDER BY id LIMIT 100";
    let Filter { tag, after } = request.query_as()?;
    let values = (user(&request)?, after, json!(tag).to_string());
    let notes = database(&request).run(0, move |database| database.prepare(sql)?.query_map(values, note)?.collect());
    Ok(Json(notes.await?))
}

pub(crate) async fn create(request: Request<'static>) -> Result<Response> {
    let sql = "INSERT INTO notes (owner, text, tags) VALUES (?, ?, ?) RETURNING id, text, tags, file_name";
    let (owner, NewNote { text, tags }) = (user(&request)?, request.json()?);
    if text.is_empty() || request.body().len() > MAX_NOTE_BYTES {
        return Err(ApiError::Invalid("a note has some text, and at most 64 KiB with its tags"));
    }
    let values = (owner, text, json!(tags).to_string());
    let created = database(&request).run(request.body().len(), move |database| database.query_row(sql, values, note));
    let created = created.await?;
    request.state::<Subscribers>().publish(owner, "created", created.id);
    let location = format!("/notes/{}", created.id);
    Ok(Response::from((StatusCode::CREATED, Json(created))).with_header("location", location))
}

pub(crate) async fn show(request: Request<'static>) -> Result<Json<Note>> {
    let (sql, key) = ("SELECT id, text, tags, file_name FROM notes WHERE owner = ? AND id = ?", key(&request)?);
    Ok(Json(database(&request).run(0, move |database| database.query_row(sql, key, note)).await?))
}

pub(crate) async fn delete(request: Request<'static>) -> Result<()> {
    let (sql, (owner, id)) = ("DELETE FROM notes WHERE owner = ? AND id = ? RETURNING id", key(&request)?);
    database(&request).run(0, move |database| database.query_row(sql, (owner, id), |_| Ok(()))).await?;
    request.state::<Subscribers>().publish(owner, "deleted", id);
    Ok(())
}

/// Takes the first file of a form.
pub(crate) async fn attach(request: Request<'static>) -> Result<Json<Note>> {
    let sql = "UPDATE notes SET file_name = ?, file = ? WHERE owner = ? AND id = ? RETURNING id, text, tags, file_name";
    let ((owner, id), mut form) = (key(&request)?, request.multipart()?);
    while let Some(mut part) = form.next_part().await? {
        let Some(name) = part.file_name().map(str::to_owned) else { continue };
        let file = part.bytes().await?;
        let changed = database(&request)
            .run(file.len(), move |database| database.query_row(sql, (name, &*file, owner, id), note));
        let changed = changed.await?;
        request.state::<Subscribers>().publish(owner, "changed", id);
        return Ok(Json(changed));
    }
    Err(ApiError::Invalid("the form has no file"))
}

pub(crate) async fn download(request: Request<'static>) -> Result<Response> {
    let (sql, key) = ("SELECT file FROM notes WHERE owner = ? AND id = ? AND file IS NOT NULL", key(&request)?);
    let file: Vec<u8> =
        database(&request).run(0, move |database| database.query_row(sql, key, |row| row.get(0))).await?;
    // As a download, an uploaded page cannot run scripts on this site.
    Ok(Response::from(file).with_header("content-disposition", "attachment"))
}

fn database<'r>(request: &'r Request<'_>) -> &'r Database {
    request.state()
}

/// The owner and the id.
fn key(request: &Request<'_>) -> Result<(i64, i64)> {
    Ok((user(request)?, request.param("id")?))
}

fn note(row: &Row<'_>) -> rusqlite::Result<Note> {
    let tags = serde_json::from_str(&row.get::<_, String>(2)?)
        .map_err(|error| rusqlite::Error::FromSqlConversionFailure(2, rusqlite::types::Type::Text, error.into()))?;
    Ok(Note { id: row.get(0)?, text: row.get(1)?, tags, attachment: row.get(3)? })
}
