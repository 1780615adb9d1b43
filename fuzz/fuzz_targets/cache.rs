//! The cache's small languages: redis.conf, glob patterns, and Lua's cjson, cmsgpack and struct.
//!
//! An input is a language's letter and the text. A pattern or a format ends at the first line feed.

#![no_main]

use std::cell::RefCell;
use std::mem::ManuallyDrop;
use std::rc::Rc;

use eddyline::testing::{Faults, Network, simulated_loop};
use eddyline::{Client, Connection, EventLoop, Pipeline};
use eddyline_kv::resp::{ClientCodec, Replies, Value};
use eddyline_kv::{Config, Server};
use tempfile::NamedTempFile;

// Each script returns 1 if the input was refused, or else reads back as it was written.
const JSON: &str = "
    local is_json, value = pcall(cjson.decode, ARGV[1])
    local is_finite, text = pcall(cjson.encode, value)
    return not (is_json and is_finite) or #cjson.encode(cjson.decode(text)) == #text";
const MSGPACK: &str = "
    pcall(cmsgpack.unpack_limit, ARGV[1], 2, 1)
    local is_valid, value = pcall(cmsgpack.unpack, ARGV[1])
    if not is_valid then return true end
    pcall(cjson.encode, value)
    local packed = cmsgpack.pack(value)
    return type(value) == 'table' or cmsgpack.pack(cmsgpack.unpack(packed)) == packed";
const STRUCT: &str = "
    local values, has_size, size = {pcall(struct.unpack, ARGV[1], ARGV[2])}, pcall(struct.size, ARGV[1])
    pcall(struct.pack, ARGV[1], ARGV[2], #ARGV[2], -1e300, ARGV[2])
    if not (values[1] and has_size) then return true end
    return values[#values] == size + 1 and #struct.pack(ARGV[1], unpack(values, 2)) == size";

thread_local! {
    /// One server for the whole run, since starting Lua takes far longer than an input does.
    static CACHE: ManuallyDrop<Cache> = ManuallyDrop::new(Cache::start());
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((language, text)) = input.split_first() else { return };
    let mut parts = text.splitn(2, |byte| *byte == b'\n');
    let (first, rest) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
    CACHE.with(|cache| match language {
        b'j' => cache.check(JSON, text, b""),
        b'm' => cache.check(MSGPACK, text, b""),
        b's' => cache.check(STRUCT, first, rest),
        b'g' => cache.glob(first, rest),
        _ => cache.configure(text),
    });
});

struct Cache {
    event_loop: EventLoop,
    client: Rc<RefCell<Connection<Replies>>>,
    file: NamedTempFile,
}

impl Cache {
    fn start() -> Self {
        let event_loop = simulated_loop(&Network::new(0, Faults::none()));
        let client = event_loop.block_on(async {
            Server::new(Config::default()).bind("127.0.0.1:6379").listen().await.unwrap();
            Client::new().open("127.0.0.1:6379", Pipeline::new().then(ClientCodec::new())).await.unwrap()
        });
        Self { client: Rc::new(client.unwrap().into()), event_loop, file: NamedTempFile::new().unwrap() }
    }

    fn call(&self, words: &[&[u8]]) -> Value<'static> {
        let (client, command) = (self.client.clone(), Value::command(words).into_owned());
        let call = async move {
            client.borrow().handle().write(command).unwrap();
            std::future::poll_fn(|context| client.borrow_mut().poll_read(context)).await
        };
        self.event_loop.block_on(call).unwrap().unwrap().expect("the server keeps the connection")
    }

    fn check(&self, script: &str, first: &[u8], second: &[u8]) {
        match self.call(&[b"eval", script.as_bytes(), b"0", first, second]) {
            Value::Error(text) => panic!("{}", text.escape_ascii()),
            reply => assert_eq!(reply, Value::Integer(1)),
        }
    }

    fn glob(&self, pattern: &[u8], key: &[u8]) {
        let fits = |pattern: &[u8]| self.call(&[b"keys", pattern]) != Value::Array(Vec::new());
        self.call(&[b"set", key, b""]);
        assert!(fits(&Vec::from_iter(key.iter().flat_map(|&byte| [b'\\', byte]))), "a key fits itself, escaped");
        assert!(!fits(pattern) || fits(&[b"*", pattern].concat()), "a star may stand for nothing");
        self.call(&[b"del", key]);
    }

    fn configure(&self, text: &[u8]) {
        // Without a slash, plain or escaped, `include` cannot lead out of the working directory.
        if text.contains(&b'/') || text.windows(3).any(|escape| escape.eq_ignore_ascii_case(b"x2f")) {
            return;
        }
        std::fs::write(self.file.path(), text).unwrap();
        let Ok(config) = Config::from_args([self.file.path().to_str().unwrap()]) else { return };
        for name in ["maxmemory", "bind", "client-output-buffer-limit", "notify-keyspace-events", "unixsocketperm"] {
            let value = config.get(name).unwrap();
            let again = Config::from_args([format!("--{name}={value}")]).expect("a setting's value can be set");
            assert_eq!(again.get(name), Some(value));
        }
    }
}
