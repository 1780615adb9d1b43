//! HPACK. An input is a series of header blocks, each behind a byte that gives its length.
//!
//! Whatever decodes to valid fields is encoded again, and has to come out of a second decoder the same.

#![no_main]

use eddyline_http::Headers;
use eddyline_http::http2::hpack::{Decoder, Encoder};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (mut input, mut decoder, mut encoder, mut checker) = (input, Decoder::new(), Encoder::new(), Decoder::new());
    while let Some(&len) = input.split_off_first() {
        let block = input.split_off(..input.len().min(len.into())).unwrap();
        let mut headers = Headers::new();
        let decoded = decoder.decode(block, |field| {
            assert!(field.name().len() + field.value().len() <= 4096 + 2 * block.len());
            // The prefix keeps the name from being one that the encoder leaves out.
            _ = headers.append(format!("x{}", field.name().escape_ascii()), field.value());
        });
        if decoded.is_err() {
            return;
        }
        if len % 16 == 0 {
            encoder.limit_table(16 * usize::from(len));
        }
        let (mut again, mut expected) = (Vec::new(), headers.iter());
        encoder.encode(&headers, &mut again);
        let checked = checker.decode(&again, |field| {
            let (name, value) = expected.next().expect("a field was added");
            assert_eq!((field.name(), field.value()), (name.to_ascii_lowercase().as_bytes(), value));
        });
        assert!(checked.is_ok() && expected.next().is_none());
    }
});
