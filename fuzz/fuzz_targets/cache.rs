//! The cache's small languages and formats: redis.conf, access rules, glob patterns, HyperLogLog sketches, dumps of
//! functions and their libraries, commands on collections, users and tracking and a few others, and Lua's patterns, cjson,
//! cmsgpack and struct.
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
const PATTERN: &str = "
    if #ARGV[1] > 12 or #ARGV[2] > 24 then return true end
    local is_valid, first, last = pcall(string.find, ARGV[2], ARGV[1])
    local is_replaced, same = pcall(string.gsub, ARGV[2], ARGV[1], '%0')
    return (not is_replaced or same == ARGV[2]) and (not (is_valid and first) or last <= #ARGV[2])";
/// The commands whose arguments an input can give.
const COMMANDS: [&str; 8] = ["geoadd", "geosearch", "georadius", "geosearchstore", "geodist", "sort", "lcs", "pfmerge"];
/// Returns 1 if every collection is as long as it says, and then deletes them all.
const LENGTHS: &str = "
    local queries = {
        list = {'llen', 'lrange', 0, -1}, zset = {'zcard', 'zrevrange', 0, -1}, set = {'scard', 'smembers'},
        hash = {'hlen', 'hkeys'}, stream = {'xlen', 'xrevrange', '+', '-'},
    }
    for _, key in ipairs(redis.call('keys', '*')) do
        local query = queries[redis.call('type', key).ok]
        if query and #redis.call(query[2], key, unpack(query, 3)) ~= redis.call(query[1], key) then return false end
        redis.call('del', key)
    end
    return true";
/// The starts of the names of the commands on collections.
const COLLECTION_COMMANDS: &str = "x z hs hg hd hi hm hex hp ht lp lr li ls lt lm rp sa sr sp sd su si copy rename";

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
        b'p' => cache.check(PATTERN, first, rest),
        b'a' => cache.access_rules(first, rest),
        b'h' => cache.sketch(first, rest),
        b'f' => cache.restore(text),
        b'0'..=b'7' => cache.command(COMMANDS[usize::from(language - b'0')], text),
        b'd' => cache.edit_collections(text),
        b'l' => cache.library(first, rest),
        b'u' => cache.administer(text),
        b't' => cache.track(first, rest),
        b'g' => cache.glob(first, rest),
        _ => cache.configure(text),
    });
});

fn words(line: &[u8]) -> Vec<&[u8]> {
    line.split(|byte| *byte == b' ').collect()
}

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

    /// Rules that are accepted give a user whose own description makes the same user.
    fn access_rules(&self, rules: &[u8], command: &[u8]) {
        let set = |name: &'static [u8], rules| self.call(&[&[b"acl", b"setuser" as &[u8], name, b"reset"], &words(rules)[..]].concat());
        if matches!(set(b"a", rules), Value::Error(_)) {
            return;
        }
        self.call(&[&[b"acl", b"dryrun" as &[u8], b"a"], &words(command)[..]].concat());
        let Value::Array(users) = self.call(&[b"acl", b"list"]) else { panic!("ACL LIST gives an array") };
        let Value::Bulk(line) = &users[0] else { panic!("a user is a line") };
        set(b"b", &line[b"user a ".len()..]);
        assert_eq!(self.call(&[b"acl", b"getuser", b"a"]), self.call(&[b"acl", b"getuser", b"b"]));
    }

    /// A sparse sketch with any runs either is refused, or counts the same after it has been copied by a merge.
    fn sketch(&self, element: &[u8], runs: &[u8]) {
        self.call(&[b"set", b"sketch", &[b"HYLL\x01\0\0\0\0\0\0\0\0\0\0\x80", runs].concat()]);
        self.call(&[b"pfadd", b"sketch", element]);
        if let count @ Value::Integer(_) = self.call(&[b"pfcount", b"sketch"]) {
            self.call(&[b"pfmerge", b"copy", b"sketch"]);
            assert_eq!(self.call(&[b"pfcount", b"copy"]), count);
        }
        self.call(&[b"flushall"]);
    }

    /// The records get a right checksum, so that they are read.
    fn restore(&self, records: &[u8]) {
        let mut payload = [records, b"\x0b\0"].concat();
        payload.extend(crc::Crc::<u64>::new(&crc::CRC_64_REDIS).checksum(&payload).to_le_bytes());
        if !matches!(self.call(&[b"function", b"restore", &payload, b"flush"]), Value::Error(_)) {
            let Value::Bulk(dump) = self.call(&[b"function", b"dump"]) else { panic!("a dump is a string") };
            self.call(&[b"function", b"restore", &dump, b"flush"]);
            assert_eq!(self.call(&[b"function", b"dump"]), Value::Bulk(dump));
        }
    }

    /// A library with any first line and registration either is refused and leaves nothing, or survives a dump.
    fn library(&self, header: &[u8], registration: &[u8]) {
        self.call(&[b"function", b"flush"]);
        let source = [b"#!", header, b"\nlocal f = function() end redis.register_function", registration].concat();
        let is_refused = matches!(self.call(&[b"function", b"load", &source]), Value::Error(_));
        assert_eq!(self.call(&[b"function", b"list"]) == Value::Array(Vec::new()), is_refused);
        let Value::Bulk(dump) = self.call(&[b"function", b"dump"]) else { panic!("a dump is a string") };
        assert!(!matches!(self.call(&[b"function", b"restore", &dump, b"flush"]), Value::Error(_)));
    }

    /// Each line is a subcommand of `ACL`. Whatever is done to other users leaves the default user as it was.
    fn administer(&self, text: &[u8]) {
        let before = self.call(&words(b"acl getuser default"));
        for command in text.split(|byte| *byte == b'\n').map(words).filter(|words| !words.contains(&&b"default"[..])) {
            self.call(&[&[b"acl" as &[u8]], &command[..]].concat());
        }
        assert_eq!(self.call(&words(b"acl getuser default")), before);
        let Value::Array(users) = self.call(&[b"acl", b"users"]) else { panic!("ACL USERS gives an array") };
        users.iter().for_each(|user| if let Value::Bulk(user) = user { self.call(&[b"acl", b"deluser", user]); });
    }

    /// Each line gives options of `CLIENT TRACKING`. Those that are refused change nothing, and `OFF` undoes the rest.
    fn track(&self, key: &[u8], lines: &[u8]) {
        let settings = || self.call(&[b"client", b"trackinginfo"]);
        let untracked = settings();
        for options in lines.split(|byte| *byte == b'\n').map(words) {
            let before = settings();
            if matches!(self.call(&[&[b"client", b"tracking" as &[u8]], &options[..]].concat()), Value::Error(_)) {
                assert_eq!(settings(), before);
            }
            self.call(&[b"client", b"caching", b"yes"]);
            self.call(&[b"get", key]);
            self.call(&[b"set", key, b""]);
            self.call(&[b"del", key]);
        }
        self.call(&[b"client", b"tracking", b"off"]);
        assert_eq!(settings(), untracked);
    }

    /// A command changes no key that `COMMAND GETKEYS` leaves out, which is what access rules rely on.
    fn command(&self, name: &str, arguments: &[u8]) {
        for line in ["geoadd g 180 85 a 0 0 b 0.001 0 c", "zadd z -1 a inf b 1e300 c", "rpush l 2 1 s", "mset s abc t cab"] {
            self.call(&words(line.as_bytes()));
        }
        let command = [&[name.as_bytes()], &words(arguments)[..]].concat();
        self.call(&command);
        if let Value::Array(keys) = self.call(&[&[b"command", b"getkeys" as &[u8]], &command[..]].concat()) {
            keys.iter().for_each(|key| if let Value::Bulk(key) = key { self.call(&[b"del", key]); });
        }
        self.call(&words(b"del g z l s t"));
        assert_eq!(self.call(&[b"dbsize"]), Value::Integer(0));
    }

    /// Each line is a command. A transaction keeps it from blocking.
    fn edit_collections(&self, text: &[u8]) {
        for line in text.split(|byte| *byte == b'\n') {
            let command = words(line);
            let is_allowed = COLLECTION_COMMANDS.split(' ').any(|start| line.starts_with(start.as_bytes()));
            // A negative count of random members may ask for millions.
            if is_allowed && !command[0].to_ascii_lowercase().ends_with(b"randmember") {
                self.call(&[b"multi"]);
                self.call(&command);
                self.call(&[b"exec"]);
            }
        }
        self.check(LENGTHS, b"", b"");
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
