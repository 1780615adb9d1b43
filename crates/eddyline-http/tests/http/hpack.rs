//! HPACK on its own. The differential tests hold it to another implementation.

use eddyline_http::Headers;
use eddyline_http::http2::hpack::{Decoder, Encoder};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn decode(decoder: &mut Decoder, block: &[u8]) -> Option<Vec<(String, Vec<u8>)>> {
    let mut fields = Vec::new();
    let decoded =
        decoder.decode(block, |field| fields.push((field.name().escape_ascii().to_string(), field.value().to_vec())));
    decoded.ok().map(|()| fields)
}

fn encode(encoder: &mut Encoder, fields: &[(&str, &str)]) -> Vec<u8> {
    let (mut headers, mut block) = (Headers::new(), Vec::new());
    fields.iter().for_each(|(name, value)| headers.append(name, value).unwrap());
    encoder.encode(&headers, &mut block);
    block
}

#[test]
fn huffman_padding_is_at_most_seven_ones_and_the_end_symbol_is_refused() {
    let value = |code: &[u8]| {
        decode(&mut Decoder::new(), &[&[0x01, 0x80 | code.len() as u8], code].concat())
            .map(|mut fields| fields.remove(0).1)
    };
    // `a` is 00011, and the longest codes have 30 bits.
    assert_eq!(value(&[]), Some(vec![]));
    assert_eq!(value(&[0b0001_1111]), Some(b"a".to_vec()));
    assert_eq!(value(&[0xff, 0xff, 0xff, 0xf3]), Some(b"\n".to_vec()));
    for invalid in
        [&[0b0001_1110][..], &[0b0001_1000], &[0b0001_1111, 0xff], &[0xff], &[0xff; 4], &[0xff, 0xff, 0xff, 0xfc, 0x7f]]
    {
        assert_eq!(value(invalid), None, "{invalid:?}");
    }
}

#[test]
fn a_repeated_field_takes_one_byte_unless_it_is_a_secret() {
    let mut encoder = Encoder::new();
    let (plain, secret) = ([("Content-Type", "text/plain"), ("x-own", "value")], [("Set-Cookie", "id=1")]);
    let first = encode(&mut encoder, &secret);
    assert!(encode(&mut encoder, &plain).len() > 20);
    assert_eq!((encode(&mut encoder, &plain).len(), encode(&mut encoder, &secret)), (2, first));
}

#[test]
fn fields_about_a_connection_are_left_out() {
    let fields = [("Connection", "close"), ("Keep-Alive", "1"), ("Upgrade", "a"), ("TE", "gzip"), ("TE", "trailers")];
    let decoded = decode(&mut Decoder::new(), &encode(&mut Encoder::new(), &fields));
    assert_eq!(decoded, Some(vec![("te".to_owned(), b"trailers".to_vec())]));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn any_series_of_blocks_decodes_to_what_was_encoded_while_the_table_changes_size(
        blocks in prop::collection::vec(
            (
                prop::collection::vec(prop::sample::select(vec![0, 40, 200, 4096, 65_536]), 0..3),
                prop::collection::vec((prop::sample::select(vec!["a", "B", "ETag", "cookie"]), 0..40_usize, prop_oneof![9 => 0..9_usize, 1 => 0..3000_usize]), 0..40),
            ),
            1..30,
        )
    ) {
        let (mut encoder, mut decoder) = (Encoder::new(), Decoder::new());
        for (index, (sizes, fields)) in blocks.into_iter().enumerate() {
            sizes.into_iter().filter(|_| index % 5 == 4).for_each(|size| encoder.limit_table(size));
            let values = Vec::from_iter(fields.iter().map(|(_, number, len)| format!("{number}{}", "x".repeat(*len))));
            let fields = Vec::from_iter(fields.iter().zip(&values).map(|((name, ..), value)| (*name, value.as_str())));
            let expected = fields.iter().map(|(name, value)| (name.to_lowercase(), value.as_bytes().to_vec())).collect();
            prop_assert_eq!(decode(&mut decoder, &encode(&mut encoder, &fields)), Some(expected));
        }
    }

    #[test]
    fn no_bytes_make_the_decoder_panic_or_give_a_field_out_of_proportion(blocks in prop::collection::vec(any::<Vec<u8>>(), 1..50)) {
        let mut decoder = Decoder::new();
        for block in blocks {
            _ = decoder.decode(&block, |field| assert!(field.name().len() + field.value().len() <= 4096 + 2 * block.len()));
        }
    }
}
