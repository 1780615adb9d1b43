//! What the fuzz targets share.
//!
//! A loop contains the panics of its handlers, but libFuzzer's hook aborts before that, so none goes unseen.

pub mod http2;
pub mod network;
pub mod service;

use std::cell::RefCell;
use std::fmt::Debug;
use std::fs;
use std::path::PathBuf;
use std::rc::Rc;

use eddyline::testing::TestChannel;
use eddyline_http::Error;
use eddyline_http::http1::{BodyDecoder, Piece};
use eddyline_web::{Config, ConfigError};
use tempfile::TempDir;

/// Checks that `decode` makes the same of `bytes` in one piece as in the pieces that `seed` chooses, and returns that.
pub fn same_at_any_split<T: Debug + PartialEq>(seed: u8, bytes: &[u8], decode: impl Fn(&[&[u8]]) -> T) -> T {
    let (whole, pieces) = (decode(&[bytes]), split(seed, bytes));
    assert_eq!(whole, decode(&pieces), "whole, and in pieces of {:?}", Vec::from_iter(pieces.iter().map(|p| p.len())));
    whole
}

/// The seed's low bits bound the size of a piece, from 1 to 128 bytes.
pub fn split(seed: u8, mut bytes: &[u8]) -> Vec<&[u8]> {
    let mut state = u32::from(seed);
    let next = || {
        state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        let len = 1 + (state >> 16) as usize % (1 << (seed % 8));
        bytes.split_off(..len.min(bytes.len())).filter(|piece| !piece.is_empty())
    };
    std::iter::from_fn(next).collect()
}

/// What an application has been given.
#[derive(Clone, Default)]
pub struct Record(Rc<RefCell<Vec<Vec<u8>>>>);

impl Record {
    pub fn push(&self, message: impl AsRef<[u8]>) {
        self.0.borrow_mut().push(message.as_ref().to_vec());
    }

    pub fn take(&self) -> Vec<Vec<u8>> {
        self.0.take()
    }
}

/// Gives `channel` the `pieces` and then the end of its input.
pub fn feed(channel: TestChannel, pieces: &[&[u8]]) -> TestChannel {
    pieces.iter().for_each(|piece| channel.receive(piece));
    channel.end_input();
    channel
}

/// Moves what `input` has of an HTTP/1 body to `body`. Gives the trailers once it has ended.
pub fn read_body(decoder: &mut BodyDecoder, input: &mut &[u8], body: &mut Vec<u8>) -> Result<Option<String>, Error> {
    loop {
        match decoder.decode(input)? {
            Piece::Data(data) => body.extend(data),
            Piece::Incomplete => return Ok(None),
            Piece::End(trailers) => return Ok(Some(format!("{trailers:?}"))),
        }
    }
}

/// A temporary folder for a site file and the files that it names.
pub struct Folder(TempDir);

impl Default for Folder {
    fn default() -> Self {
        Self(TempDir::new().unwrap())
    }
}

impl Folder {
    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    pub fn config(&self, text: impl AsRef<[u8]>) -> Result<Config, ConfigError> {
        Config::read(self.write("site.toml", text))
    }
}

/// The same text with a byte order mark, and with CRLF at the ends of its lines.
pub fn as_windows_saves(text: &[u8]) -> Vec<u8> {
    ["\u{feff}".as_bytes(), &Vec::from_iter(text.split(|byte| *byte == b'\n')).join(&b"\r\n"[..])].concat()
}
