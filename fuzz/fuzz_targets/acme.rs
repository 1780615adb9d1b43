//! A certificate authority's replies. Each line of an input is one: the path that it answers as one character, a status
//! of three digits, a value for `Location` and `Retry-After`, a space and the body. The replies for a path come in turn,
//! and the last repeats. `@` stands for the authority's URL, `|` for a line feed, and the directory is `@d`.

#![no_main]

use std::sync::{Arc, Mutex};
use std::time::Duration;

use eddyline::{Server, time};
use eddyline_fuzz::Folder;
use eddyline_fuzz::network::{BACK_END, ask, run, serve};
use eddyline_http::{Http, IntoReply, Reply, Request, Response, StatusCode};

const SITE: &str = "listen = 80\nlisten_tls = 443\nhttp3 = false\nacme.directory = 'http://127.0.0.1:3000/d'
    [[site]]\nhosts = 'a.test'\ntls = 'acme'\n[[site.route]]\nrespond = 'ok'";
/// How the payload of a new order starts, in Base64.
const NEW_ORDER: &str = "eyJpZGVudGlmaWVycyI6";

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    // With these, a reply could spell the URL of some other server.
    let Some(text) = str::from_utf8(input).ok().filter(|text| !text.contains("//") && !text.contains('\\')) else {
        return;
    };
    let text = text.replace('@', &format!("http://{BACK_END}/"));
    let replies = Arc::new(Mutex::new(Vec::from_iter(text.lines().map(|line| line.replace('|', "\n")))));
    let (folder, order_times) = (Folder::default(), Arc::<Mutex<Vec<_>>>::default());
    let (config, record) = (folder.config(SITE).unwrap(), order_times.clone());
    let authority = move |request: Request<'_>| {
        let (request, replies, record) = (request.buffered(), replies.clone(), record.clone());
        Reply::later(async move {
            let request = request.await.unwrap();
            if String::from_utf8_lossy(request.body()).contains(NEW_ORDER) {
                record.lock().unwrap().push(time::recent());
            }
            reply(&request.path()[1..], &mut replies.lock().unwrap())
                .unwrap_or(StatusCode::NOT_FOUND.into())
                .into_reply()
        })
    };
    run(0, async move {
        Server::bind(BACK_END).unwrap().listen(Http::new(authority)).await.unwrap();
        let _server = serve(config).await.unwrap();
        time::sleep(Duration::from_secs(70)).await;
        assert_eq!(ask(b"GET /\nHost: a.test").await.unwrap().status, 308);
    });
    // An order with a bad nonce is sent again at once.
    let mut order_times = order_times.lock().unwrap();
    order_times.dedup_by(|later, earlier| *later - *earlier < Duration::from_secs(1));
    assert!(order_times.len() <= 2, "the orders do not back off");
    assert!(!folder.path("acme-storage/127.0.0.1_3000_d/a.test.pem").exists(), "a chain for another key is kept");
});

fn reply(path: &str, replies: &mut Vec<String>) -> Option<Response> {
    let is_for_path = |line: &String| line.get(..1) == Some(path);
    let place = replies.iter().position(is_for_path)?;
    let line =
        if replies[place + 1..].iter().any(is_for_path) { replies.remove(place) } else { replies[place].clone() };
    let (status, (value, body)) = (line.get(1..4)?.parse::<StatusCode>().ok()?, line.get(4..)?.split_once(' ')?);
    let mut response = Response::new(Some(status).filter(|it| !it.is_informational())?, body.to_owned());
    for (name, value) in [("replay-nonce", "n"), ("location", value), ("retry-after", value)] {
        response.headers.append(name, value).ok()?;
    }
    Some(response)
}
