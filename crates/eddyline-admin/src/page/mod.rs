//! The live page's files, and the state that it draws.

use std::sync::{Arc, Mutex};

use eddyline::sync::lock;
use eddyline_http::{Json, Response, Router};

use crate::recorder::Recorder;

const POLICY: &str = "default-src 'none'; connect-src 'self'; script-src 'self'; style-src 'self'; img-src data:";
const SCRIPT: &str = "text/javascript; charset=utf-8";
/// The path, media type and content of each. They refer to each other by relative URLs, so a proxy may add a prefix.
const FILES: &[(&str, &str, &str)] = &[
    ("/", "text/html; charset=utf-8", include_str!("index.html")),
    ("/style.css", "text/css; charset=utf-8", include_str!("style.css")),
    ("/main.js", SCRIPT, include_str!("main.js")),
    ("/chart.js", SCRIPT, include_str!("chart.js")),
    ("/dom.js", SCRIPT, include_str!("dom.js")),
    ("/format.js", SCRIPT, include_str!("format.js")),
    ("/sections.js", SCRIPT, include_str!("sections.js")),
];

pub(crate) fn routes(recorder: Arc<Mutex<Recorder>>) -> Router {
    let state = Router::new().get("/state", move |_| Response::from(Json(&lock(&recorder).state)));
    FILES.iter().fold(state, |router, &(path, media_type, content)| {
        router.get(path, move |_| {
            Response::text(content)
                .with_header("content-type", media_type)
                .with_header("content-security-policy", POLICY)
        })
    })
}
