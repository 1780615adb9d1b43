//! Protocol detection, compression and chunked writes.

use std::cell::Cell;
use std::io::{Read, Write};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use eddyline::codec::{FixedSize, LengthField};
use eddyline::handler::{ChunkedWrites, Chunks, Compression, Detect};
use eddyline::pipeline::FileRegion;
use eddyline::testing::TestChannel;
use eddyline::{Error, Pipeline};
use flate2::read::{DeflateDecoder, DeflateEncoder, GzDecoder, GzEncoder, ZlibDecoder, ZlibEncoder};
use futures_lite::stream;

use crate::support::*;

fn echo_or_shout() -> Detect {
    Detect::new().prefix("echo", echo).otherwise(shout)
}

fn region(bytes: &[u8]) -> FileRegion {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(bytes).unwrap();
    FileRegion { file: Arc::new(file), offset: 0, len: bytes.len() as u64 }
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    read_all(&mut GzEncoder::new(bytes, flate2::Compression::default()))
}

#[test]
fn detection_gives_every_byte_to_the_same_protocol_at_any_split() {
    for (input, output) in [("echo this\n", "echo this\n"), ("echidna\n", "ECHIDNA\n"), ("ech", "ECH\n")] {
        for split in 1..input.len() {
            let channel = TestChannel::serving(echo_or_shout());
            channel.receive(&input[..split]);
            channel.receive(&input[split..]);
            channel.end_input();
            assert_eq!(channel.take_output(), output.as_bytes());
        }
    }
}

#[test]
fn detection_closes_a_stranger_and_one_that_stays_undecided() {
    let stranger = TestChannel::serving(Detect::new().prefix("echo", echo));
    stranger.receive("x");
    assert!(matches!(stranger.control().error(), Some(Error::Malformed(_))));

    let endless = TestChannel::serving(Detect::new().when(|_| None, echo));
    endless.receive(vec![0; 64 << 10]);
    assert!(matches!(endless.control().error(), Some(Error::Malformed(_))));

    let (slow, decided) = (TestChannel::serving(echo_or_shout()), TestChannel::serving(echo_or_shout()));
    for (channel, input) in [(&slow, "ec"), (&decided, "echo")] {
        channel.receive(input);
        channel.advance(Duration::from_secs(11));
    }
    assert!(matches!(slow.control().error(), Some(Error::Idle(_))) && decided.control().is_open());
}

#[test]
fn a_silent_client_can_be_greeted() {
    let greet = || Pipeline::new().spawn(async |connection| connection.write("220 hello").await);
    let channel = TestChannel::serving(echo_or_shout().timeout(Duration::from_secs(1)).on_timeout(greet));
    channel.advance(Duration::from_secs(2));
    assert_eq!(channel.take_output(), b"220 hello");
}

#[test]
fn each_compression_format_is_read_at_any_split_and_written_whole() {
    type Decode = fn(&[u8]) -> Vec<u8>;
    let (plain, level) = (pattern(300_000), flate2::Compression::default());
    for step in [1, 1000, usize::MAX] {
        let formats: [(Compression, Vec<u8>, Decode); 3] = [
            (Compression::gzip(), [gzip(&plain[..9]), gzip(&plain[9..])].concat(), |wire| {
                read_all(&mut GzDecoder::new(wire))
            }),
            (Compression::zlib(), read_all(&mut ZlibEncoder::new(&plain[..], level)), |wire| {
                read_all(&mut ZlibDecoder::new(wire))
            }),
            (Compression::deflate(), read_all(&mut DeflateEncoder::new(&plain[..], level)), |wire| {
                read_all(&mut DeflateDecoder::new(wire))
            }),
        ];
        for (handler, wire, decode) in formats {
            let channel = TestChannel::new(echo().on(handler));
            wire.chunks(step).for_each(|piece| channel.receive(piece));
            channel.end_input();
            assert!(decode(&channel.take_output()) == plain && channel.control().error().is_none());
        }
    }
}

#[test]
fn a_compressed_reply_can_be_read_before_the_stream_ends() {
    let channel = TestChannel::new(shout().on(Compression::gzip()));
    channel.receive(gzip(b"hello\n"));
    assert_eq!(read_line(&mut GzDecoder::new(&channel.take_output()[..])), "HELLO");
}

#[test]
fn corrupt_or_cut_compressed_input_is_an_error() {
    let whole = gzip(b"unfinished line");
    let mut corrupt = whole.clone();
    corrupt[whole.len() - 6] ^= 1;
    for wire in [&corrupt, &whole[..whole.len() - 1]] {
        let channel = TestChannel::new(shout().on(Compression::gzip()));
        channel.receive(wire);
        channel.end_input();
        assert!(matches!(channel.control().error(), Some(Error::Malformed(_))));
        assert_eq!(read_all(&mut GzDecoder::new(&channel.take_output()[..])), b"");
    }
}

#[test]
fn a_pause_stops_a_bomb_from_inflating() {
    let one_message = Pipeline::new().then(FixedSize::new(1)).spawn(async |mut connection| {
        connection.set_limits(eddyline::channel::Limits { max_unread_bytes: 1 << 20, ..connection.limits() });
        connection.read().await?;
        connection.closed().await
    });
    let channel = TestChannel::new(one_message.on(Compression::gzip()));
    channel.receive(gzip(&vec![0; 8 << 20]));
    assert!(channel.control().is_open());
}

#[test]
fn chunks_are_pulled_only_as_the_peer_reads_even_through_a_handler_that_holds_output() {
    for is_compressed in [false, true] {
        let pulled = Rc::new(Cell::new(0));
        let count = pulled.clone();
        let pipeline = Pipeline::new().then(ChunkedWrites::new()).handle(move |_, channel| {
            let count = count.clone();
            channel.write("[");
            channel.write(Chunks::each((0..300).map(move |_| (count.set(count.get() + 1), pattern(10_000)).1)));
            channel.write("]");
            channel.close();
        });
        let channel =
            TestChannel::new(if is_compressed { pipeline.on(Compression::gzip().level(0)) } else { pipeline });
        channel.set_window(Some(0));
        channel.receive(gzip(b"go"));
        assert!((1..40).contains(&pulled.get()), "{}", pulled.get());
        channel.set_window(None);
        let wire = channel.take_output();
        let output = if is_compressed { read_all(&mut GzDecoder::new(&wire[..])) } else { wire };
        assert!(output == [b"[", &pattern(10_000).repeat(300)[..], b"]"].concat() && channel.output_has_ended());
    }
}

#[test]
fn a_source_that_fails_resets_the_channel() {
    let channel = TestChannel::new(Pipeline::new().then(ChunkedWrites::new()).handle(|input, channel| {
        input.take_all();
        channel.write(Chunks::stream(stream::iter([Ok("part"), Err(Error::other("the disk is gone"))])));
        channel.write("trailer");
    }));
    channel.receive("go");
    assert_eq!(channel.control().error().unwrap().to_string(), "the disk is gone");
    assert!(channel.control().is_closed() && !channel.take_output().ends_with(b"trailer"));
}

on_both_drivers! {
    fn a_file_goes_out_as_frames_and_through_compression(backend) {
        let (bytes, file) = (pattern(1_000_000), region(&pattern(1_000_000)));
        let whole = file.clone();
        let framed = move || {
            let file = file.clone();
            Pipeline::new().then(LengthField::u32()).then(ChunkedWrites::new()).handle(move |_, channel| {
                channel.write(Chunks::file(file.clone()));
                channel.close();
            })
        };
        let compressed = move || {
            let file = whole.clone();
            Pipeline::new().then(Compression::gzip()).spawn(async |connection| connection.write(file).await)
        };
        let server = start(server(backend), Detect::new().prefix([0], framed).otherwise(compressed));

        let mut stream = server.connect();
        stream.write_all(&[0; 4]).unwrap();
        let frame = |chunk: &[u8]| [&(chunk.len() as u32).to_be_bytes(), chunk].concat();
        assert!(read_all(&mut stream) == bytes.chunks(64 << 10).flat_map(frame).collect::<Vec<_>>());

        let (mut stream, mut output) = (server.connect(), Vec::new());
        stream.write_all(&gzip(b"")).unwrap();
        GzDecoder::new(stream).read_to_end(&mut output).unwrap();
        assert!(output == bytes);
    }
}
