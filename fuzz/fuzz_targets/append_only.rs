//! The cache's start from an append-only file. It must refuse and change nothing, or else load, and load the same
//! again.
//!
//! An input is a letter and a file: `m` the manifest, `b` the base, `s` a single file as before Redis 7, or else an
//! increment.

#![no_main]

#[path = "../../crates/eddyline-kv/tests/kv/memory_disk.rs"]
#[allow(dead_code, reason = "it is shared with the cache's tests")]
mod memory_disk;

use std::io::Read;
use std::path::Path;

use eddyline::testing::{Faults, simulate};
use eddyline::{Client, Pipeline};
use eddyline_kv::resp::{ClientCodec, Value};
use eddyline_kv::{Config, Disk, Server};

use self::memory_disk::{Contents, MemoryDisk, Verdict};

const MANIFEST: &[u8] = b"file base seq 1 type b\nfile increment seq 1 type i\n";
const SET: &[u8] = b"*3\r\n$3\r\nset\r\n$1\r\nk\r\n$1\r\n1\r\n";
/// A log that holds these may run for as long, or take as much memory, as it likes.
const UNBOUNDED: [&[u8]; 4] = [b"eval", b"fcall", b"function", b"randmember"];

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((letter, file)) = input.split_first() else { return };
    if UNBOUNDED.iter().any(|name| file.windows(name.len()).any(|word| word.eq_ignore_ascii_case(name))) {
        return;
    }
    let files = match letter {
        b's' => vec![("/appendonly.aof", file)],
        _ => vec![
            ("/appendonlydir/appendonly.aof.manifest", if *letter == b'm' { file } else { MANIFEST }),
            ("/appendonlydir/base", if *letter == b'b' { file } else { SET }),
            ("/appendonlydir/increment", if b"mb".contains(letter) { b"" } else { file }),
        ],
    };
    let disk = MemoryDisk::new(Contents::default(), |_, _, _| Verdict::Done);
    files.iter().for_each(|(path, bytes)| disk.write(Path::new(path)).unwrap().write_at(bytes, 0).unwrap());
    match keys_after_start(disk.clone()) {
        Some(keys) => assert_eq!(keys_after_start(disk), Some(keys)),
        None => {
            for (path, bytes) in files {
                let mut now = Vec::new();
                disk.read(Path::new(path)).unwrap().read_to_end(&mut now).unwrap();
                assert_eq!(now, bytes, "a refused start has changed {path}");
            }
        }
    }
});

/// How many keys the first database has, or `None` if the server does not start.
fn keys_after_start(disk: MemoryDisk) -> Option<Value<'static>> {
    simulate(0, Faults::none(), async |_| {
        let config = Config::from_args(["--dir", "/", "--appendonly", "yes", "--proto-max-bulk-len", "1mb"]).unwrap();
        let server = Server::new(config).disk(disk).bind("127.0.0.1:6379").listen().await.ok()?;
        let mut client = Client::new().open(server.address(), Pipeline::new().then(ClientCodec::new())).await.unwrap();
        client.write(Value::command(["dbsize"])).await.unwrap();
        let keys = client.read().await.unwrap();
        server.shutdown();
        server.stopped().await;
        keys
    })
}
