//! HTTP/1 heads and bodies. An input is a mode's letter, a split, the limit on a head and the stream.

#![no_main]

use std::sync::{Arc, Mutex};

use eddyline::testing::TestChannel;
use eddyline_fuzz::{feed, read_body, same_at_any_split};
use eddyline_http::http1::{BodyDecoder, Framing, HeadParser};
use eddyline_http::{Error, Http, Limits, Method, Reply, Request, Service};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let &[mode, split, limit, ref bytes @ ..] = input else { return };
    let max_head_bytes = 32 + 16 * usize::from(limit);
    // A head that trickles in is judged as each line ends, so the last one has to.
    let bytes = [bytes, b"\n"].concat();
    same_at_any_split(split, &bytes, |pieces| match mode {
        b's' => serve(max_head_bytes, pieces),
        b'r' => messages(max_head_bytes, pieces, |parser, input| response(parser, input, &Method::GET)),
        b'h' => messages(max_head_bytes, pieces, |parser, input| response(parser, input, &Method::HEAD)),
        _ => messages(max_head_bytes, pieces, request),
    });
});

/// A head's description, length and framing.
type Head = Result<Option<(String, usize, Framing)>, Error>;

fn request(parser: &mut HeadParser, input: &[u8]) -> Head {
    Ok(parser.request(input)?.map(|head| {
        let headers = head.headers();
        assert!(headers.get_all("host").count() <= 1);
        assert!(!(headers.contains("content-length") && headers.contains("transfer-encoding")));
        assert!(headers.iter().all(|(_, value)| !value.iter().any(|byte| b"\r\n\0".contains(byte))));
        (format!("{} {} {headers:?} {}", head.method(), head.target(), head.keep_alive), head.len, head.framing)
    }))
}

fn response(parser: &mut HeadParser, input: &[u8], method: &Method) -> Head {
    Ok(parser.response(input, method)?.map(|head| (format!("{head:?}"), head.len, head.framing)))
}

/// Each head, body and set of trailers, and then the error or the unfinished body.
fn messages(max_head_bytes: usize, pieces: &[&[u8]], parse: impl Fn(&mut HeadParser, &[u8]) -> Head) -> Vec<String> {
    let (mut parser, mut decoder) = (HeadParser::new(max_head_bytes), None);
    let (mut unread, mut body, mut found) = (Vec::new(), Vec::new(), Vec::new());
    let result: Result<(), Error> = pieces.iter().try_for_each(|piece| {
        unread.extend(*piece);
        let mut input = unread.as_slice();
        loop {
            if let Some(current) = &mut decoder {
                let Some(trailers) = read_body(current, &mut input, &mut body)? else { break };
                found.push(format!("{} {trailers}", std::mem::take(&mut body).escape_ascii()));
                decoder = None;
            }
            let Some((head, len, framing)) = parse(&mut parser, input)? else { break };
            found.push(head);
            (input, decoder) = (&input[len..], Some(BodyDecoder::new(framing)));
        }
        unread = input.to_vec();
        Ok(())
    });
    found.push(format!("{} {:?}", body.escape_ascii(), result.map_err(|error| error.to_string())));
    found
}

#[derive(Clone, Default)]
struct Witness(Arc<Mutex<Vec<String>>>);

impl Service for Witness {
    fn call(&self, request: Request<'_>) -> Reply {
        let (seen, request) = (self.clone(), request.buffered());
        Reply::later(async move {
            let request = request.await?;
            let (query, body) = (request.optional_query::<u8>("q").ok(), request.body().escape_ascii());
            let head = format!("{} {} {:?}", request.method(), request.path(), request.headers());
            seen.0.lock().unwrap().push(format!("{head} {query:?} {body}"));
            Ok::<_, Error>("ok")
        })
    }
}

/// The requests that reach a service, and then the final statuses that the server sends.
fn serve(max_head_bytes: usize, pieces: &[&[u8]]) -> Vec<String> {
    // HTTP/2 has a target of its own.
    if pieces.concat().starts_with(b"PRI * HTTP/2") {
        return Vec::new();
    }
    let witness = Witness::default();
    let http = Http::new(witness.clone()).limits(Limits { max_head_bytes, ..Limits::default() });
    let channel = feed(TestChannel::serving(http), pieces);
    let output = String::from_utf8_lossy(&channel.take_output()).into_owned();
    assert!(channel.output_has_ended(), "the connection outlives its input");
    let statuses = output.split("HTTP/1.1 ").skip(1).filter_map(|rest| rest.get(..3)).filter(|code| *code != "100");
    let requests = std::mem::take(&mut *witness.0.lock().unwrap());
    requests.into_iter().chain(statuses.map(str::to_owned)).collect()
}
