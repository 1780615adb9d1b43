//! Flags, redis.conf and `CONFIG`.

use eddyline_kv::Config;

use crate::support::Running;

fn with_file(text: &[u8], flags: &[&str]) -> Result<Config, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    let path = file.path().to_str().unwrap();
    Config::from_args([path].iter().chain(flags)).map_err(|error| error.to_string().replace(path, "FILE"))
}

#[test]
fn the_default_is_loopback_in_protected_mode() {
    let config = Config::default();
    assert_eq!([config.get("bind").unwrap(), config.get("protected-mode").unwrap()], ["127.0.0.1 -::1", "yes"]);
}

#[test]
fn flags_are_read_as_redis_server_reads_them() {
    let flags =
        ["--save", "--maxmemory 2GB", "--port=7000", "--requirepass", "--a b", "--bind", "*", "-::*", "--hz", "50"];
    let config = Config::from_args(flags).unwrap();
    let values = ["maxmemory", "port", "requirepass", "bind", "hz"].map(|name| config.get(name).unwrap());
    assert_eq!(values, ["2147483648", "7000", "--a b", "0.0.0.0 -::", "50"]);
    assert!(!format!("{config:?}").contains("--a b"));
}

#[test]
fn a_file_saved_on_windows_reads_like_a_clean_one() {
    let text = b"\xef\xbb\xbfPort 7000\r\n\r\n  # caf\xe9 isn't read\r\n\tMAXMEMORY-POLICY\tAllKeys-LRU \r\nrequirepass \"a #b\"";
    let config = with_file(text, &[]).unwrap();
    let values = ["port", "maxmemory-policy", "requirepass"].map(|name| config.get(name).unwrap());
    assert_eq!(values, ["7000", "allkeys-lru", "a #b"]);
}

#[test]
fn a_comment_ends_at_a_lone_carriage_return() {
    assert_eq!(with_file(b"# settings\rport 7000\r", &[]).unwrap().get("port").unwrap(), "7000");
}

#[test]
fn a_setting_that_asks_for_what_the_server_lacks_stops_the_start() {
    let cases = [
        ("cluster-enabled yes", "no cluster mode"),
        ("rename-command FLUSHALL ''", "-flushall"),
        ("databases 32", "16 databases"),
    ];
    for (line, reason) in cases {
        let error = with_file(format!("port 1\n{line}").as_bytes(), &[]).unwrap_err();
        assert!(error.starts_with("FILE, line 2: ") && error.contains(reason), "{error}");
    }
}

#[test]
fn lines_that_ask_for_nothing_new_are_accepted() {
    let text = b"user default on nopass sanitize-payload ~* &* +@all\ntls-protocols 'TLSv1.3 TLSv1.2'
        shutdown-on-sigterm nosave now\narray-slice-size 4096\nlua-replicate-commands yes\ndatabases 1";
    assert_eq!(with_file(text, &[]).unwrap().get("databases").unwrap(), "16");
}

#[test]
fn a_flag_overrides_the_file_even_where_that_would_be_refused() {
    let config =
        with_file(b"port 1\ndatabases 32\ndaemonize yes", &["--port", "2", "--databases", "16", "--daemonize", "no"]);
    assert_eq!(config.unwrap().get("port").unwrap(), "2");
}

#[test]
fn a_mistake_is_named_with_its_place() {
    let cases = [
        ("appendonyl yes", "`appendonyl`: no such setting"),
        ("maxmemory 1.5gb", "`maxmemory`: argument must be a memory value"),
        ("maxmemory 1 gb", "`maxmemory`: takes one value, but has 2"),
        ("appendonly no # off", "`appendonly`: a comment needs a line of its own"),
        ("maxmemory 1gb #limit", "`maxmemory`: a comment needs a line of its own"),
        ("port 70000", "`port`: argument must be between 0 and 65535 inclusive"),
        ("hz banana", "`hz`: argument couldn't be parsed into an integer"),
        ("lazyfree-lazy-expire maybe", "`lazyfree-lazy-expire`: argument must be 'yes' or 'no'"),
        ("user app on +gte", "`user`: `+gte`: Unknown command or category name in ACL"),
        ("user app on # ours", "`user`: a comment needs a line of its own"),
        ("requirepass \"open", "unbalanced quotes"),
    ];
    for (line, reason) in cases {
        assert_eq!(with_file(line.as_bytes(), &[]).unwrap_err(), format!("FILE, line 1: {reason}"));
    }
    assert!(Config::from_args(["missing.conf"]).unwrap_err().to_string().contains("cannot read missing.conf"));
    assert!(Config::from_args(["-p", "7000"]).unwrap_err().to_string().contains("`--port 6380`"));
}

#[test]
fn config_set_changes_every_setting_or_none() {
    let server = Running::new(&[]);
    let mut client = server.client();
    assert!(client.call("config set maxmemory 1mb appendonly yes").contains("nothing on disk"));
    assert!(client.call("config set maxmemory 1mb port 1").ends_with("can't set immutable config"));
    assert!(client.call("config set maxmemory 1mb hz banana").ends_with("couldn't be parsed into an integer"));
    assert!(client.call("config set databases 4").ends_with("can't set immutable config"));
    assert_eq!(client.call("config get maxmemory appendo*"), "[appendonly no maxmemory 0]");
    let replies = client.call("config set MAXMEMORY 1k lua-time-limit 7\nconfig get maxmemory busy-*");
    assert_eq!(replies, "OK; [maxmemory 1000 busy-reply-threshold 7]");
}

#[test]
fn includes_may_nest_16_deep() {
    let folder = tempfile::tempdir().unwrap();
    let path = |depth: usize| folder.path().join(depth.to_string()).display().to_string();
    std::fs::write(path(0), "port 7000").unwrap();
    (1..=17).for_each(|depth| std::fs::write(path(depth), format!("include {}", path(depth - 1))).unwrap());
    assert_eq!(Config::from_args([path(16)]).unwrap().get("port").unwrap(), "7000");
    assert!(Config::from_args([path(17)]).unwrap_err().to_string().contains("include"));
}

#[test]
fn an_include_with_wildcards_reads_the_files_that_fit_in_order() {
    let directory = tempfile::tempdir().unwrap();
    let files = [("2.conf", "port 2"), ("1.conf", "port 1\ntimeout 9"), ("3.conf~", "port 3"), (".4.conf", "junk")];
    files.iter().for_each(|(name, text)| std::fs::write(directory.path().join(name), text).unwrap());
    let text = format!("include {0}/*.conf\ninclude {0}/*.none", directory.path().display());
    let config = with_file(text.as_bytes(), &[]).unwrap();
    assert_eq!(["port", "timeout"].map(|name| config.get(name).unwrap()), ["2", "9"]);
}

#[test]
fn a_file_that_redis_has_rewritten_asks_for_its_password() {
    let hash = "50d858e0985ecc7f60418aaf0cc5ab587f42c2570a884095a9e8ccacd0f6545c";
    let file = tempfile::NamedTempFile::new().unwrap();
    let text = format!(
        "requirepass \"example\"\n# Generated by CONFIG REWRITE\nlatency-tracking-info-percentiles 50 99 99.9\n\
         dir \"/var/lib/redis\"\nuser default on sanitize-payload #{hash} ~* &* +@all\n"
    );
    std::fs::write(&file, text).unwrap();
    let replies = Running::new(&[file.path().to_str().unwrap()]).client().call("ping\nauth example");
    assert_eq!(replies, "-NOAUTH Authentication required.; OK");
}

#[test]
fn config_rewrite_changes_only_what_has_changed() {
    use std::os::unix::fs::{PermissionsExt, symlink};
    let folder = tempfile::tempdir().unwrap();
    let [file, link, included] = ["real", "link", "included"].map(|name| folder.path().join(name));
    std::fs::write(&included, "timeout 5").unwrap();
    let kept = format!("# Ours\r\nMaxClients   50\r\n\r\ninclude {}\r\n# How much\r\n", included.display());
    std::fs::write(&file, format!("timeout 1\r\n{kept}maxmemory 1mb\r\nsave 900 1\r\nmaxmemory 2mb\r\n")).unwrap();
    std::fs::set_permissions(&file, PermissionsExt::from_mode(0o640)).unwrap();
    symlink(&file, &link).unwrap();
    let server = Running::new(&[link.to_str().unwrap(), "--save", ""]);
    let mut client = server.client();
    assert_eq!(client.call("config set maxmemory 3000000 timeout 900\nconfig rewrite\nconfig rewrite"), "OK; OK; OK");
    let expected =
        format!("{kept}maxmemory 3000000\r\nsave \"\"\r\n\r\n# Generated by CONFIG REWRITE\r\ntimeout 900\r\n");
    assert_eq!(std::fs::read_to_string(&file).unwrap(), expected);
    assert!(link.is_symlink() && file.metadata().unwrap().permissions().mode() & 0o777 == 0o640);
    assert_eq!(Running::new(&[]).client().call("config rewrite"), "-ERR The server is running without a config file");
}

#[test]
fn a_rewritten_file_gives_the_same_settings_and_users_whatever_they_hold() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let flags = [file.path().to_str().unwrap()];
    let (first, password) = (Running::new(&flags), "é \"a'\\\nport 1\r#");
    let mut client = first.client();
    client.call_words(&["config", "set", "requirepass", password, "client-output-buffer-limit", "pubsub 1mb 0 0"]);
    client.call_words(&["config", "set", "notify-keyspace-events", "KEA", "hz", "20"]);
    client.call_words(&["acl", "setuser", "it's", "on", ">p", "~\"k", "(+get ~a\\b)"]);
    assert_eq!(client.call("config rewrite"), "OK");
    let second = Running::new(&flags);
    let mut restarted = second.client();
    assert_eq!(restarted.call_words(&["auth", password]), "OK");
    assert_eq!(restarted.call("config get *\nacl list"), client.call("config get *\nacl list"));
}

#[test]
fn save_lines_add_up_and_a_flag_replaces_them() {
    let cases: [(&str, &[&str], &str); 5] = [
        ("save 900 1\nSAVE 60 100 5 0", &[], "900 1 60 100 5 0"),
        ("save 900 1\nsave \"\"\nsave 60 100", &[], "60 100"),
        ("save 900 1", &["--save", "60 100", "--save", "5", "1"], "60 100 5 1"),
        ("save 900 1", &["--save", ""], ""),
        ("save 900 1", &["--save"], ""),
    ];
    for (text, flags, points) in cases {
        assert_eq!(with_file(text.as_bytes(), flags).unwrap().get("save").unwrap(), points);
    }
    assert!(with_file(b"save 900", &[]).unwrap_err().contains("pairs of seconds and changes"));
    assert!(with_file(b"dbfilename /tmp/dump.rdb", &[]).unwrap_err().contains("can't be a path"));
}

#[test]
fn config_rewrite_overrides_the_save_lines_of_an_included_file() {
    let folder = tempfile::tempdir().unwrap();
    let [file, included] = ["main", "included"].map(|name| folder.path().join(name).display().to_string());
    std::fs::write(&included, "save 900 1").unwrap();
    std::fs::write(&file, format!("dir {}\ninclude {included}\n", folder.path().display())).unwrap();
    assert_eq!(
        Running::new(&[&file]).client().call("config set save \"60 5\"\nconfig rewrite\nshutdown"),
        "OK; OK; closed"
    );
    assert_eq!(Config::from_args([file]).unwrap().get("save").unwrap(), "60 5");
}
