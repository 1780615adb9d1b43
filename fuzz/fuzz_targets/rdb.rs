//! The cache's readers of RDB: a snapshot file as a server starts, and the payload of `RESTORE`.
//!
//! An input is a letter and bytes. After `f` they are a file, whose checksum is zeroed so that it is not checked, and
//! after `r` or `v` a payload of Redis or of Valkey, which gets a right one. Whatever is accepted must be usable.

#![no_main]

use std::ffi::OsString;
use std::io::{self, Read};
use std::path::Path;

use eddyline::testing::{Faults, simulate};
use eddyline::{Client, Connection, Pipeline};
use eddyline_kv::resp::{ClientCodec, Replies, Value};
use eddyline_kv::{Config, Disk, DiskFile, Server};

const ADDRESS: &str = "127.0.0.1:6379";
/// Commands that read or change all of a value. `K` is its key, and `G` the name of a stream's first group.
const USES: &[&str] = &[
    "lrange K 0 -1", "rpush K a", "lrem K 0 a", "smembers K", "sadd K a 1", "spop K 2", "zrange K 0 -1 withscores",
    "zadd K 1 a", "zpopmax K", "hgetall K", "hset K a 1", "hpttl K fields 1 b", "xinfo stream K full", "xrevrange K + -",
    "xautoclaim K G c 0 0", "xreadgroup group G c streams K 0", "xreadgroup group G c streams K >", "xpending K G - + 9",
    "xinfo consumers K G", "xadd K maxlen ~ 1 * a 1", "xinfo groups K", "append K a", "pttl K", "object idletime K",
];

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&letter, bytes)) = input.split_first() else { return };
    let bytes = bytes.to_vec();
    simulate(0, Faults::none(), async move |_| {
        let mut server = Server::new(Config::default());
        if letter == b'f' {
            let file = [&bytes[..bytes.len().saturating_sub(8)], &[0; 8]].concat();
            server = Server::new(Config::from_args(["--dir", "/", "--save", "9999 1"]).unwrap()).disk(OneFile(file));
        }
        let Ok(server) = server.bind(ADDRESS).listen().await else { return };
        let mut client = Peer(Client::new().open(ADDRESS, Pipeline::new().then(ClientCodec::new())).await.unwrap());
        if letter != b'f' {
            let mut payload = [&bytes[..], if letter == b'v' { b"\x50\0" } else { b"\x0e\0" }].concat();
            payload.extend(crc::Crc::<u64>::new(&crc::CRC_64_REDIS).checksum(&payload).to_le_bytes());
            client.call(&[b"restore", b"key", b"0", &payload]).await;
        }
        let Value::Array(keys) = client.call(&[b"keys", b"*"]).await else { panic!("KEYS gives an array") };
        for key in &keys {
            let Value::Bulk(key) = key else { panic!("a key is a string") };
            client.exercise(key).await;
        }
        client.0.write(Value::command(["shutdown", "nosave"])).await.unwrap();
        server.stopped().await;
    });
});

struct Peer(Connection<Replies>);

impl Peer {
    /// A command that panics closes the connection.
    async fn call(&mut self, words: &[&[u8]]) -> Value<'static> {
        self.0.write(Value::command(words).into_owned()).await.unwrap();
        self.0.read().await.unwrap().expect("the server keeps the connection")
    }

    async fn exercise(&mut self, key: &[u8]) {
        if let Value::Bulk(payload) = self.call(&[b"dump", key]).await {
            assert_eq!(self.call(&[b"restore", key, b"0", &payload, b"replace"]).await, Value::Simple(b"OK"[..].into()));
        }
        let groups = self.call(&[b"xinfo", b"groups", key]).await;
        let first_group = if let Value::Array(groups) = &groups { groups.first() } else { None };
        let name = if let Some(Value::Array(fields)) = first_group { fields.get(1) } else { None };
        let group = if let Some(Value::Bulk(name)) = name { &name[..] } else { b"" };
        for line in USES {
            let word = |word| match word {
                "K" => key,
                "G" => group,
                _ => str::as_bytes(word),
            };
            self.call(&line.split(' ').map(word).collect::<Vec<_>>()).await;
        }
    }
}

/// A disk that holds only a snapshot, which it gives a few bytes at a time, and that forgets what is written.
struct OneFile(Vec<u8>);

struct Pieces(io::Cursor<Vec<u8>>);

impl Read for Pieces {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = buffer.len().min(1 + self.0.get_ref().len() % 64);
        self.0.read(&mut buffer[..len])
    }
}

impl Disk for OneFile {
    fn read(&self, path: &Path) -> io::Result<Box<dyn Read + Send>> {
        if path.ends_with("dump.rdb") { Ok(Box::new(Pieces(io::Cursor::new(self.0.clone())))) } else { Err(io::ErrorKind::NotFound.into()) }
    }

    fn write(&self, _: &Path) -> io::Result<Box<dyn DiskFile>> {
        Ok(Box::new(Self(Vec::new())))
    }

    fn rename(&self, _: &Path, _: &Path) -> io::Result<()> {
        Ok(())
    }

    fn remove(&self, _: &Path) -> io::Result<()> {
        Ok(())
    }

    fn list(&self, _: &Path) -> io::Result<Vec<OsString>> {
        Ok(vec!["dump.rdb".into()])
    }

    fn create_folder(&self, _: &Path) -> io::Result<()> {
        Ok(())
    }

    fn sync_folder(&self, _: &Path) -> io::Result<()> {
        Ok(())
    }

    fn lock(&self, _: &Path) -> io::Result<Box<dyn Send>> {
        Ok(Box::new(()))
    }
}

impl DiskFile for OneFile {
    fn write_at(&self, _: &[u8], _: u64) -> io::Result<()> {
        Ok(())
    }

    fn truncate(&self, _: u64) -> io::Result<()> {
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }
}
