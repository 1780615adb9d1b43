//! QPACK, and header blocks that are written by hand.

use eddyline_http::Headers;
use eddyline_http::http3::qpack;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::frames::string;

/// A header block that spells each field out, valid or not. Names have up to 133 bytes.
pub(crate) fn block<'f, V: AsRef<[u8]>>(fields: impl IntoIterator<Item = (&'f str, V)>) -> Vec<u8> {
    let spell = |(name, value): (&str, V)| {
        let len = if name.len() < 7 { vec![0x20 | name.len() as u8] } else { vec![0x27, name.len() as u8 - 7] };
        [len, name.into(), string(value.as_ref())].concat()
    };
    [0, 0].into_iter().chain(fields.into_iter().flat_map(spell)).collect()
}

pub(crate) fn request_block(method: &str, path: impl AsRef<[u8]>, fields: &[(&str, &str)]) -> Vec<u8> {
    let pseudo =
        [(":method", method.as_bytes()), (":scheme", b"https"), (":authority", b"x"), (":path", path.as_ref())];
    block(pseudo.into_iter().chain(fields.iter().map(|(name, value)| (*name, value.as_bytes()))))
}

fn decode(block: &[u8]) -> Option<Vec<(String, String)>> {
    let (mut fields, text) = (Vec::new(), |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned());
    qpack::decode(block, |field| fields.push((text(field.name()), text(field.value())))).ok().map(|()| fields)
}

#[test]
fn each_form_of_field_is_decoded_and_the_dynamic_table_is_refused() {
    // The third has its name and its value Huffman-coded.
    let forms = b"\0\0\x51\x0b/index.html\xd1\x29\x1f\x81\x8f\xff\x23";
    let expected = [(":path", "/index.html"), (":method", "GET"), ("a", "b"), ("x-frame-options", "sameorigin")];
    assert_eq!(decode(forms), Some(expected.map(|(name, value)| (name.into(), value.into())).into()));
    for block in
        [&b""[..], b"\0", b"\x01\0", b"\0\x80", b"\0\0\x80", b"\0\0\x10", b"\0\0\x40\0", b"\0\0\0\0", b"\0\0\xff\x24"]
    {
        assert_eq!(decode(block), None, "{block:?}");
    }
}

#[test]
fn listed_fields_take_a_byte_and_secrets_are_marked() {
    let mut headers = Headers::new();
    for (name, value) in [("Content-Type", "application/json"), ("connection", "close"), ("set-cookie", "a")] {
        headers.append(name, value).unwrap();
    }
    let mut block = Vec::new();
    qpack::encode(&headers, &mut block);
    assert_eq!(block, b"\0\0\xee\x7e\x01a");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn what_is_encoded_is_decoded(
        fields in prop::collection::vec(
            ("[Cc]ontent-[Tt]ype|vary|age|etag|link|Cookie|accept|x-[a-zA-Z]{1,20}", "text/css|origin|0|[!-~]{0,200}"),
            0..12,
        ),
    ) {
        let (mut headers, mut block) = (Headers::new(), Vec::new());
        fields.iter().for_each(|(name, value)| headers.append(name, value).unwrap());
        qpack::encode(&headers, &mut block);
        let lower = fields.into_iter().map(|(name, value)| (name.to_lowercase(), value));
        prop_assert_eq!(decode(&block), Some(lower.collect()));
    }
}
