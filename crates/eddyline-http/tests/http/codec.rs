//! Heads and body framing, with no I/O.

use eddyline_http::http1::{BodyDecoder, Framing, HeadParser, Piece};
use eddyline_http::{Headers, Method};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

/// Offers the head `step` more bytes at a time, and gives a summary of it or the status that refuses it.
fn parse(head: &[u8], step: usize) -> Result<Option<String>, u16> {
    let mut parser = HeadParser::new(256);
    for end in (step..head.len()).step_by(step).chain([head.len()]) {
        if let Some(head) = parser.request(&head[..end]).map_err(|error| error.status().as_u16())? {
            return Ok(Some(format!("{} {} {:?} {:?}", head.method(), head.target(), head.headers(), head.framing)));
        }
    }
    Ok(None)
}

/// The data, the trailers and how many bytes were left over, if the body ended.
fn dechunk(wire: &[u8], step: usize) -> Result<Option<(Vec<u8>, String, usize)>, u16> {
    let (mut decoder, mut data, mut left) = (BodyDecoder::new(Framing::Chunked), Vec::new(), wire.len());
    for mut input in wire.chunks(step) {
        left -= input.len();
        loop {
            match decoder.decode(&mut input).map_err(|error| error.status().as_u16())? {
                Piece::Data(bytes) => data.extend(bytes),
                Piece::Incomplete => break,
                Piece::End(trailers) => {
                    return Ok(Some((data, format!("{:?}", trailers.unwrap_or_default()), left + input.len())));
                }
            }
        }
    }
    Ok(None)
}

#[test]
fn ambiguous_or_sloppy_heads_are_refused_at_any_split() {
    let long = "a".repeat(256);
    let fields = [
        ("Content-Length: 1\r\nContent-Length: 2", 400),
        ("Content-Length: 1, 1", 400),
        ("Content-Length: +1", 400),
        ("Content-Length: 0x1", 400),
        ("Content-Length:", 400),
        ("Content-Length: 18446744073709551616", 400),
        ("Content-Length: 1\r\nTransfer-Encoding: chunked", 400),
        ("Transfer-Encoding: chunked\r\nContent-Length: 1", 400),
        ("Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked", 400),
        ("Transfer-Encoding: chunked, gzip", 400),
        ("Transfer-Encoding: gzip, chunked", 501),
        ("Content-Length : 1", 400),
        ("A: b\r\n folded", 400),
        ("A: b\rC: d", 400),
        ("A: b\nC: d", 400),
        ("A: b\0", 400),
        ("Host: again", 400),
        ("Expect: a-miracle", 417),
        (&format!("A: {long}"), 431),
    ];
    let heads = [
        ("GET / HTTP/1.1\r\n\r\n", 400),
        ("GET / HTTP/1.1\nHost: x\n\n", 400),
        ("GET / HTTP/1.1\r\nHost: x/y\r\n\r\n", 400),
        ("GET a HTTP/1.1\r\nHost: x\r\n\r\n", 400),
        ("GET /a b HTTP/1.1\r\nHost: x\r\n\r\n", 400),
        ("GET / HTTP/1.2\r\nHost: x\r\n\r\n", 400),
        ("POST / HTTP/1.0\r\nTransfer-Encoding: chunked\r\n\r\n", 400),
        ("CONNECT x:1 HTTP/1.1\r\nHost: x\r\n\r\n", 501),
        (&format!("GET /{long} HTTP/1.1\r\nHost: x\r\n\r\n"), 414),
    ];
    let fields = fields.map(|(fields, status)| (format!("POST / HTTP/1.1\r\nHost: x\r\n{fields}\r\n\r\n"), status));
    for (head, status) in fields.into_iter().chain(heads.map(|(head, status)| (head.to_owned(), status))) {
        for step in [1, 7, head.len()] {
            assert_eq!(parse(head.as_bytes(), step), Err(status), "{head:?} by {step}");
        }
    }
}

#[test]
fn no_number_of_host_fields_passes_for_one() {
    for count in [256, 257] {
        let head = format!("GET / HTTP/1.1\r\n{}\r\n", "Host: x\r\n".repeat(count));
        assert_eq!(HeadParser::new(1 << 16).request(head.as_bytes()).unwrap_err().status(), 431);
    }
}

#[test]
fn an_absolute_target_becomes_a_path_and_a_host() {
    let head = parse(b"\r\nGET http://a.test:81?q HTTP/1.1\r\nHost: other\r\n\r\n", 1);
    assert_eq!(head.unwrap().unwrap(), r#"GET /?q {"host": "a.test:81"} Length(0)"#);
}

#[test]
fn a_response_body_depends_on_the_method_and_the_status() {
    for (method, head, expected) in [
        (Method::GET, "200 OK\r\nContent-Length: 3", (Framing::Length(3), true)),
        (Method::HEAD, "200 OK\r\nContent-Length: 3", (Framing::Length(0), true)),
        (Method::GET, "304 Not Modified\r\nContent-Length: 3", (Framing::Length(0), true)),
        (Method::GET, "200 OK\r\nTransfer-Encoding: Chunked\r\nConnection: a, Close", (Framing::Chunked, false)),
        (Method::GET, "200", (Framing::UntilClose, false)),
    ] {
        let wire = format!("HTTP/1.1 {head}\r\n\r\n");
        let head = HeadParser::new(256).response(wire.as_bytes(), &method).unwrap().unwrap();
        assert_eq!((head.framing, head.keep_alive), expected, "{wire}");
    }
}

#[test]
fn sloppy_chunks_are_refused_at_any_split() {
    let long = "a".repeat(17 << 10);
    for (wire, status) in [
        ("1\na\r\n0\r\n\r\n", 400),
        ("1\r\na\n0\r\n\r\n", 400),
        ("1\r\nab\r\n0\r\n\r\n", 400),
        ("1;a\nb\r\na\r\n0\r\n\r\n", 400),
        ("1 \r\na\r\n0\r\n\r\n", 400),
        ("1 1\r\n", 400),
        ("\r\n", 400),
        ("+1\r\n", 400),
        ("0x1\r\n", 400),
        ("10000000000000001\r\na\r\n0\r\n\r\n", 400),
        ("0\r\n\n", 400),
        ("0\r\nA : b\r\n\r\n", 400),
        (&format!("1;{long}"), 413),
        (&"1;aaaaaaaaaaaaaaaaaaaa\r\na\r\n".repeat(1000), 413),
        (&format!("0\r\nA: {long}"), 431),
    ] {
        for step in [1, wire.len()] {
            assert_eq!(dechunk(wire.as_bytes(), step), Err(status), "{wire:.40?} by {step}");
        }
    }
}

#[test]
fn extensions_are_skipped_and_trailers_cannot_reframe() {
    let body = dechunk(b"2 ;a=\"b\"\r\nhi\r\n0\r\nSum: 1\r\nContent-Length: 9\r\n\r\nGET", 1);
    assert_eq!(body, Ok(Some((b"hi".to_vec(), r#"{"Sum": "1"}"#.to_owned(), 3))));
}

#[test]
fn header_fields_are_found_in_any_case_and_cannot_be_split() {
    let mut headers = Headers::new();
    headers.append("Accept", "a, b").unwrap();
    headers.append("Accept-Language", "c").unwrap();
    headers.append("accept", "d").unwrap();
    assert_eq!(headers.list("ACCEPT").collect::<Vec<_>>(), ["a", "b", "d"]);
    headers.insert("accept", "e").unwrap();
    for (name, value) in [("a", "b\r\nc: d"), ("a", "b\n"), ("a", "\0"), ("a: b", "c"), ("", "c")] {
        assert!(headers.append(name, value).is_err());
    }
    assert_eq!(headers.as_bytes(), b"Accept-Language: c\r\naccept: e\r\n");
}

fn config() -> ProptestConfig {
    ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn chunks_decode_to_what_was_encoded(chunks in vec(vec(any::<u8>(), 0..40), 0..8), step in 1..40_usize) {
        let mut wire = Vec::new();
        for chunk in chunks.iter().filter(|chunk| !chunk.is_empty()) {
            wire.extend(format!("{:x}\r\n", chunk.len()).bytes());
            wire.extend(chunk.iter().chain(b"\r\n"));
        }
        wire.extend(b"0\r\n\r\n");
        prop_assert_eq!(dechunk(&wire, step), Ok(Some((chunks.concat(), "{}".to_owned(), 0))));
    }

    #[test]
    fn what_is_accepted_reads_the_same_to_another_parser(damage in vec((0..80_usize, any::<u8>()), 1..3)) {
        let mut wire =
            b"PUT /some/long/path?q=1 HTTP/1.0\r\nA-Name: \ta value that spans words \r\nB:\r\nC: d\r\n\r\n".to_vec();
        damage.into_iter().for_each(|(at, byte)| wire[at] = byte);
        let mut fields = [httparse::EMPTY_HEADER; 8];
        let mut theirs = httparse::Request::new(&mut fields);
        let status = theirs.parse(&wire);
        match HeadParser::new(256).request(&wire) {
            // Only ours takes a target that is not UTF-8.
            Ok(Some(ours)) if !wire.windows(ours.target().len()).any(|bytes| bytes == ours.target().as_bytes()) => {
                prop_assert!(str::from_utf8(&wire).is_err());
            }
            Ok(Some(ours)) => {
                prop_assert_eq!(status, Ok(httparse::Status::Complete(ours.len)));
                let (method, target) = (ours.method(), ours.target());
                prop_assert_eq!((theirs.method, theirs.path), (Some(method.as_str()), Some(&*target)));
                prop_assert!(ours.headers().iter().eq(theirs.headers.iter().map(|field| (field.name, field.value))));
            }
            // It is stricter only about line ends and the start of the target.
            _ if status.is_ok_and(|status| status.is_complete()) => {
                let has_bare_lf = (0..wire.len()).any(|at| wire[at] == b'\n' && !wire[..at].ends_with(b"\r"));
                prop_assert!(has_bare_lf || !theirs.path.unwrap().starts_with('/'));
            }
            _ => {}
        }
    }

    #[test]
    fn a_damaged_head_parses_the_same_at_any_split(at in 0..50_usize, byte in "[\r\n :,a0\t\0]", step in 1..9_usize) {
        let mut head = b"POST /a?b HTTP/1.1\r\nHost: x\r\nContent-Length: 10\r\nA: b\r\n\r\n".to_vec();
        head[at] = byte.as_bytes()[0];
        prop_assert_eq!(parse(&head, step), parse(&head, head.len()));
    }
}
