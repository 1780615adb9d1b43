//! What the HTTP/2 and HTTP/3 servers serve.

use std::time::Duration;

use eddyline_http::{Error, IntoReply, Reply, Request, Response, websocket};

/// Answers in a way that the length of the path chooses.
pub fn serve(mut request: Request<'_>) -> Reply {
    let headers = request.headers();
    assert!(headers.get_all("host").count() <= 1 && !headers.contains("transfer-encoding"));
    assert!(headers.iter().all(|(_, value)| !value.iter().any(|byte| b"\r\n\0".contains(byte))));
    assert!(request.target().bytes().all(|byte| byte > b' '));
    match request.path().len() % 6 {
        0 => websocket::accept(&request).handle(|message, channel| channel.write(message)),
        1 => Response::from_parts(Default::default(), headers.clone().into_owned(), "short".into()).into_reply(),
        2 => vec![0; 40_000].into_reply(),
        3 => request.take_body().into_reply(),
        4 => Reply::later(eddyline::time::sleep(Duration::from_secs(5))),
        _ => {
            let request = request.buffered();
            Reply::later(async { Ok::<_, Error>(request.await?.bytes()) })
        }
    }
}
