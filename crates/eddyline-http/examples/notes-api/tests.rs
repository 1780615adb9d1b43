//! The whole API, through the test client.

use eddyline_http::testing::{TestClient, TestRequest};
use serde_json::{Value, json};

use crate::app;
use crate::database::Database;

fn start() -> TestClient {
    TestClient::new(app(Database::open(":memory:").unwrap()))
}

/// Signs a user up, and returns a function that sends requests as that user.
fn sign_up(client: &TestClient, name: &str) -> impl Fn(TestRequest) -> TestRequest + use<> {
    let user: Value = client.post("/users").json(&json!({ "name": name })).wait().json();
    move |request| request.header("authorization", format!("Bearer {}", user["token"].as_str().unwrap()))
}

#[test]
fn notes_are_created_filtered_and_deleted_by_their_owner_alone() {
    let client = start();
    let (owner, other) = (sign_up(&client, "owner"), sign_up(&client, "other"));
    for tags in [json!(["home"]), json!(["home", "urgent"])] {
        assert_eq!(owner(client.post("/notes")).json(&json!({ "text": "Buy tea", "tags": tags })).wait().status, 201);
    }
    let second = json!({ "id": 2, "text": "Buy tea", "tags": ["home", "urgent"], "attachment": null });
    assert_eq!(owner(client.get("/notes?tag=urgent&tag=home")).wait().json::<Value>(), json!([second]));
    assert_eq!(other(client.get("/notes")).wait().json::<Value>(), json!([]));
    assert_eq!([client.get("/notes/1"), client.delete("/notes/1")].map(|it| other(it).wait().status), [404, 404]);
    assert_eq!([client.delete("/notes/1"), client.get("/notes/1")].map(|it| owner(it).wait().status), [204, 404]);
    assert_eq!(owner(client.get("/notes")).wait().json::<Value>(), json!([second]));
}

#[test]
fn an_attachment_comes_back_as_a_download_after_a_restart() {
    let folder = tempfile::tempdir().unwrap();
    let start = || TestClient::new(app(Database::open(folder.path().join("notes.db")).unwrap()));
    let client = start();
    let owner = sign_up(&client, "owner");
    owner(client.post("/notes")).json(&json!({ "text": "A list" })).wait();
    let form = "--B\r\nContent-Disposition: form-data; name=file; filename=\"list.txt\"\r\n\r\ntea\r\n--B--\r\n";
    let upload = client.put("/notes/1/attachment").header("content-type", "multipart/form-data; boundary=B").body(form);
    assert_eq!(owner(upload).wait().json::<Value>()["attachment"], "list.txt");

    let download = owner(start().get("/notes/1/attachment")).wait();
    assert_eq!((download.text(), download.header("content-disposition")), ("tea", Some("attachment")));
}

#[test]
fn every_failure_is_json() {
    let client = start();
    let owner = sign_up(&client, "owner");
    let again = || client.post("/users").json(&json!({ "name": "owner" }));
    for (request, status, message) in [
        (client.get("/notes"), 401, "token"),
        (client.get("/notes").header("authorization", "Bearer guessed"), 401, "token"),
        (client.get("/unknown"), 404, "Not Found"),
        (owner(client.put("/notes")), 405, "Method Not Allowed"),
        (owner(client.get("/notes/first")), 400, "`id`"),
        (owner(client.post("/notes")).json(&json!({ "text": "a", "tags": [1] })), 400, "`tags[0]`"),
        (owner(client.post("/notes")).json(&json!({ "text": "" })), 422, "some text"),
    ]
    .into_iter()
    .chain([(); 4].map(|()| (again(), 409, "taken")))
    .chain([(again(), 429, "Too Many Requests")])
    {
        let response = request.wait();
        assert_eq!((response.status.as_u16(), response.header("content-type")), (status, Some("application/json")));
        assert!(response.json::<Value>()["error"].as_str().unwrap().contains(message), "{}", response.text());
    }
}

#[tokio::test]
async fn a_user_hears_of_changes_to_that_users_notes_alone() {
    let client = start();
    let (owner, other) = (sign_up(&client, "owner"), sign_up(&client, "other"));
    let mut events = owner(client.get("/events")).open().await.body;
    other(client.post("/notes")).json(&json!({ "text": "Not yours" })).await;
    owner(client.post("/notes")).json(&json!({ "text": "Yours" })).await;
    assert_eq!(events.chunk().await.unwrap().unwrap(), "data: 2\nevent: created\n\n");
}
