//! Servers and their peers on a simulated network. No target opens a real socket, and none looks up a name.

use std::cell::OnceCell;
use std::time::Duration;

use eddyline::net::ServerHandle;
use eddyline::pipeline::Stream;
use eddyline::testing::{Faults, Network, simulated_loop};
use eddyline::{Client, Connection, Pipeline, Server, time};
use eddyline_http::http1::{BodyDecoder, HeadParser};
use eddyline_http::{Headers, Method};
use eddyline_web::{Config, WebServer};

use crate::read_body;

pub const FRONT_END: &str = "127.0.0.1:80";
pub const BACK_END: &str = "127.0.0.1:3000";

/// Runs `test` on a network that takes no time. With a `split` other than 0, that seed cuts the streams into pieces.
pub fn run<T: 'static>(split: u8, test: impl Future<Output = T> + 'static) -> T {
    let faults = Faults { splits: if split == 0 { 0.0 } else { 0.95 }, ..Faults::none() };
    simulated_loop(&Network::new(split.into(), faults)).block_on(test).unwrap()
}

/// Lets everything happen that needs no time.
pub async fn settle() {
    time::sleep(Duration::from_millis(10)).await;
}

/// Sends `script` to the first peer that connects, once that has spoken, and then perhaps ends its output. It takes no
/// other connection. The future gives what the peer has sent, once that has closed.
pub async fn scripted_server(address: &str, script: Vec<u8>, ends: bool) -> impl Future<Output = Vec<u8>> + use<> {
    let (pipeline, connection) = Pipeline::new().into_connection();
    let mut first = Some(pipeline);
    let refuse = || Pipeline::new().spawn(async |_: Connection<Stream>| Ok::<_, eddyline::Error>(()));
    Server::bind(address).unwrap().listen_local(move || first.take().unwrap_or_else(refuse)).await.unwrap();
    let conversation = eddyline::spawn(async move {
        let (mut connection, mut heard): (Connection<Stream>, _) = (connection.await.unwrap(), Vec::new());
        let mut script = Some(script);
        while let Ok(Some(bytes)) = connection.read().await {
            heard.extend_from_slice(&bytes);
            if let Some(script) = script.take() {
                _ = connection.handle().write(script);
                if ends {
                    connection.close_output();
                }
            }
        }
        heard
    });
    async { conversation.await.unwrap() }
}

/// Starts the web server, unless it refuses `config`.
pub async fn serve(config: Config) -> std::io::Result<(ServerHandle, WebServer)> {
    let started = OnceCell::new();
    let whole = Server::unbound().listen_set(async |set| {
        _ = started.set(WebServer::start(config, set).await?);
        Ok(())
    });
    Ok((whole.await?, started.into_inner().unwrap()))
}

/// One request that closes its connection. `text` is a method and a target, and then a field on each further line.
pub fn request(text: &[u8]) -> Vec<u8> {
    let mut lines = text.split(|byte| *byte == b'\n');
    let mut request = [lines.next().unwrap_or_default(), b" HTTP/1.1\r\nConnection: close\r\n"].concat();
    lines.filter(|line| !line.is_empty()).for_each(|field| request.extend([field, b"\r\n"].concat()));
    request.extend(b"\r\n");
    request
}

#[derive(Debug, PartialEq)]
pub struct Answer {
    pub status: u16,
    /// The lines of its fields, but for the date.
    fields: Vec<(String, Vec<u8>)>,
    pub body: Vec<u8>,
}

impl Answer {
    pub fn field(&self, name: &str) -> Option<&[u8]> {
        self.fields.iter().find(|field| field.0 == name).map(|field| &field.1[..])
    }
}

/// Sends the [`request`] for `text` to the [`FRONT_END`], and checks that what comes back has one reading only. Returns
/// `None` if the response is cut short.
pub async fn ask(text: &[u8]) -> Option<Answer> {
    let (mut connection, mut output) = (Client::new().open(FRONT_END, Pipeline::new()).await.unwrap(), Vec::new());
    connection.write(request(text)).await.unwrap();
    while let Some(bytes) = connection.read().await.ok()? {
        output.extend_from_slice(&bytes);
    }
    let method = if text.trim_ascii_start().starts_with(b"HEAD ") { Method::HEAD } else { Method::GET };
    let mut rest = &output[..];
    loop {
        let head = HeadParser::new(1 << 20).response(rest, &method).unwrap()?;
        check_head(rest.split_off(..head.len).unwrap(), &head.headers);
        if !head.status.is_informational() {
            let mut body = Vec::new();
            read_body(&mut BodyDecoder::new(head.framing), &mut rest, &mut body).unwrap()?;
            // The answer to a head that is refused has a body, since the method is not known then.
            assert!(
                rest.is_empty() || (method == Method::HEAD && head.status.as_u16() >= 400),
                "bytes follow the response"
            );
            let fields = head.headers.iter().map(|(name, value)| (name.to_ascii_lowercase(), value.to_vec()));
            let fields = fields.filter(|field| field.0 != "date").collect();
            return Some(Answer { status: head.status.as_u16(), fields, body });
        }
    }
}

/// The parser of responses repairs sloppy ones, so the bytes themselves are checked.
fn check_head(bytes: &[u8], headers: &Headers<'_>) {
    for line in bytes.split_inclusive(|byte| *byte == b'\n') {
        let line = line.strip_suffix(b"\r\n").expect("a line ends in LF alone");
        assert!(!line.iter().any(|byte| b"\r\0".contains(byte)) && !line.first().is_some_and(u8::is_ascii_whitespace));
    }
    assert!(headers.get_all("content-length").chain(headers.get_all("transfer-encoding")).count() <= 1, "{headers:?}");
}
