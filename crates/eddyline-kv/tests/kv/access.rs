//! Users and their rights.

use eddyline_kv::Config;
use fastrand::Rng;

use crate::support::{Client, Running, everywhere};

const NO_KEY: &str = "-NOPERM No permissions to access a key";
const NO_CHANNEL: &str = "-NOPERM No permissions to access a channel";

/// An administrator, and a client of the user `app`, who has `rules`.
fn with_user(server: &Running, rules: &str) -> (Client, Client) {
    let (mut admin, mut client) = (server.client(), server.client());
    assert_eq!(admin.call(&format!("acl setuser app reset on >secret {rules}")), "OK");
    assert_eq!(client.call("auth app secret"), "OK");
    (admin, client)
}

#[test]
fn only_a_user_who_is_on_gets_in_and_only_with_a_password() {
    everywhere(&["--requirepass", "main", "--user", "app", "on", ">one", ">two", "+acl|whoami"], |server| {
        server.client().converse(
            "acl whoami => -NOAUTH Authentication required.
             auth app main => -WRONGPASS invalid username-password pair or user is disabled.
             auth app two => OK
             auth nobody two => -WRONGPASS invalid username-password pair or user is disabled.
             acl whoami => app
             get k => -NOPERM User app has no permissions to run the 'get' command
             reset => RESET
             ping => -NOAUTH Authentication required.
             auth main => OK
             acl setuser app off => OK
             auth app one => -WRONGPASS invalid username-password pair or user is disabled.",
        );
    });
}

#[test]
fn the_last_rule_that_names_a_command_decides() {
    let server = Running::new(&[]);
    let (mut admin, _) =
        with_user(&server, "~* +@read -@hash +hget +config -config|set +select|1 -save -cluster|nodes");
    let cases = [
        ("get k", true),
        ("set k v", false),
        ("hlen k", false),
        ("hget k f", true),
        ("config get port", true),
        ("config set port 1", false),
        ("select 1", true),
        ("select 2", false),
        ("hello", true),
    ];
    for (command, is_allowed) in cases {
        assert_eq!(admin.call(&format!("acl dryrun app {command}")) == "OK", is_allowed, "{command}");
    }
    let refusal = admin.call("acl setuser app +set +gte");
    assert_eq!(refusal, "-ERR Error in ACL SETUSER modifier '+gte': Unknown command or category name in ACL");
    assert_ne!(admin.call("acl dryrun app set k v"), "OK");
}

#[test]
fn reading_and_writing_a_key_are_separate_rights() {
    let server = Running::new(&[]);
    let (_, mut client) = with_user(&server, "+@all %R~r* %W~w* ~both*");
    let allowed = [
        "get r",
        "set w v",
        "strlen w",
        "copy r w2",
        "incr both",
        "bitfield r get u8 0",
        "sort r store w3",
        "sort r get #",
        "zunionstore w4 1 r",
        "georadius r 0 0 1 m storedist w5",
        "xread streams r 0",
    ];
    allowed.iter().for_each(|command| assert!(!client.call(command).starts_with('-'), "{command}"));
    let refused = [
        "get w",
        "set r v",
        "set w v get",
        "incr w",
        "copy w both",
        "mget r other",
        "exists other",
        "lpop w",
        "bitfield r set u8 0 1",
        "sort r store w store r",
        "sort r get store store r",
        "zunionstore w 2 r w",
        "georadius r 0 0 1 m store w store r",
        "eval 'return 1' 1 r",
        "xreadgroup group streams r streams w >",
    ];
    refused.iter().for_each(|command| assert_eq!(client.call(command), NO_KEY, "{command}"));
    assert_eq!(client.call("sort r by r*"), "-ERR BY option of SORT denied due to insufficient ACL permissions.");
    assert_eq!(client.call("sort_ro r get r*"), "-ERR GET option of SORT denied due to insufficient ACL permissions.");
}

#[test]
fn one_selector_must_allow_the_whole_command() {
    let server = Running::new(&[]);
    let (_, mut client) = with_user(&server, "+mget ~a (+mget +set ~b)");
    assert_eq!(
        client.call("mget a\nmget b\nset b 1\nset a 1\nmget a b"),
        format!("[nil]; [nil]; OK; {NO_KEY}; {NO_KEY}")
    );
}

#[test]
fn rights_hold_inside_scripts_and_functions() {
    let server = Running::new(&[]);
    let (mut admin, mut client) = with_user(&server, "+@all -flushall ~mine");
    let library = "#!lua name=l\nredis.register_function('steal', function() return redis.call('get', 'theirs') end)";
    admin.call_words(&["function", "load", library]);
    for command in ["fcall steal 0", "eval \"redis.call('flushall')\" 0", "eval \"redis.call('publish', 'c', 'm')\" 0"]
    {
        assert!(client.call(command).starts_with("-ERR ACL failure in script"), "{command}");
    }
    assert!(client.call("eval_ro \"redis.call('set', 'theirs', 1)\" 0").starts_with("-ERR ACL failure in script"));
    let asks = "return {redis.acl_check_cmd('get', 'mine'), redis.acl_check_cmd('get', 'theirs')}";
    assert_eq!(client.call_words(&["eval", asks, "0"]), "[:1 nil]");
    assert!(client.call("eval \"redis.acl_check_cmd('publish')\" 0").starts_with("-ERR Wrong number of args"));
}

#[test]
fn a_right_that_is_withdrawn_is_gone_for_queued_and_blocked_commands() {
    everywhere(&[], |server| {
        let (mut admin, mut client) = with_user(server, "+@all ~*");
        assert_eq!(client.call("multi\nset k v"), "OK; QUEUED");
        admin.call("acl setuser app -set");
        assert!(client.call("exec").starts_with("[-NOPERM ACLs rules changed"));
        client.send("blpop queue 0");
        admin.await_info("blocked_clients", "1");
        admin.call("acl setuser app resetkeys\nrpush queue job");
        assert_eq!(client.read(), NO_KEY);
        assert_eq!(admin.call("exists k\nllen queue"), ":0; :1");
    });
}

#[test]
fn a_client_is_closed_when_it_loses_its_channel_or_its_user() {
    everywhere(&[], |server| {
        let (mut admin, mut client) = with_user(server, "+@all ~* &news.*");
        assert_eq!(client.call("publish other m\npsubscribe *\npsubscribe news.a*"), [NO_CHANNEL; 3].join("; "));
        client.call("subscribe news.today");
        admin.call("acl setuser app resetchannels &news.t*\npublish news.today first");
        assert_eq!(client.read(), "[message news.today first]");
        assert_eq!(admin.call("acl setuser app resetchannels\npublish news.today second"), "OK; :0");
        assert_eq!(client.read(), "closed");

        let (_, mut client) = with_user(server, "+@all ~*");
        assert!(admin.call("client list").contains(" user=app "));
        client.call("multi\nacl deluser app\nset k v\nexec");
        assert_eq!([client.read(), admin.call("exists k")], ["closed", ":0"]);
        let (_, mut client) = with_user(server, "+@all");
        assert_eq!([admin.call("client kill user app"), client.read()], [":1", "closed"]);
    });
}

#[test]
fn refusals_are_logged_and_counted_and_passwords_are_not() {
    let server = Running::new(&["--acllog-max-len", "2", "--slowlog-log-slower-than", "0"]);
    let (mut admin, mut client) = with_user(&server, "+get");
    client.call("auth app wrong\nget k\nping\nget k");
    let log = admin.call("acl log");
    assert!(log.starts_with("[[count :2 reason key context toplevel object k username app "), "{log}");
    assert!(log.contains("[count :1 reason command context toplevel object ping ") && !log.contains("reason auth"));
    assert_eq!([admin.info("acl_access_denied_auth"), admin.info("acl_access_denied_key")], ["1", "2"]);
    let slow = admin.call("slowlog get");
    assert!(slow.contains("acl setuser") && !slow.contains("secret") && !slow.contains("wrong"), "{slow}");
}

#[test]
fn any_user_reads_back_the_same_from_a_saved_acl_file() {
    let rules = "on off nopass >a\"b <a\"b resetpass reset ~k* %R~* %W~* %W~k* ~it's allkeys resetkeys &c &* resetchannels \
                 +@all -@all +get -get +@list -@slow +config -config|set +select|0 (+set ~x) (&d %R~y) clearselectors";
    let (rules, mut rng): (Vec<_>, _) = (rules.split(' ').collect(), Rng::with_seed(1));
    let file = tempfile::NamedTempFile::new().unwrap();
    let server = Running::new(&["--aclfile", file.path().to_str().unwrap()]);
    let mut admin = server.client();
    for _ in 0..1500 {
        let at = rng.usize(..rules.len() - 1);
        admin.call_words(&["acl", "setuser", &format!("user{}", rng.u8(..100)), rules[at], rules[at + 1]]);
    }
    let before = admin.call("acl list");
    assert_eq!(admin.call("acl save\nacl deluser user1 user2\nacl setuser new\nacl load"), "OK; :2; OK; OK");
    assert_eq!(admin.call("acl list"), before);

    std::fs::write(&file, "user fine on\nuser broken on >half of-a-password").unwrap();
    let refusal = admin.call("acl load");
    assert!(refusal.contains("line 2: `user`: word 3 after") && !refusal.contains("of-a-password"), "{refusal}");
    assert_eq!(admin.call("acl list"), before);
}

#[test]
fn an_acl_file_saved_on_windows_works_and_never_undoes_requirepass() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let (folder, name) = file.path().to_str().unwrap().rsplit_once('/').unwrap();
    let flags = ["--dir", folder, "--aclfile", name, "--requirepass", "main"];
    std::fs::write(&file, "\u{feff}# ours\r\n\r\n USER  app\tON >\"pass +@ALL\r\n").unwrap();
    let server = Running::new(&flags);
    assert_eq!(server.client().call("ping"), "-NOAUTH Authentication required.");
    assert_eq!(server.client().call_words(&["auth", "app", "\"pass"]), "OK");
    std::fs::write(&file, "user default on nopass ~* +@all").unwrap();
    assert!(Config::from_args(flags).unwrap_err().to_string().contains("would undo `requirepass`"));
}

#[test]
fn replacing_the_default_password_never_leaves_the_server_open() {
    let [settings, users] = [(); 2].map(|()| tempfile::NamedTempFile::new().unwrap());
    std::fs::write(&settings, format!("requirepass old\naclfile {}\n", users.path().display())).unwrap();
    let flags = [settings.path().to_str().unwrap()];
    let server = Running::new(&flags);
    let change = "auth old\nacl setuser default resetpass >new\nconfig rewrite\nacl load";
    assert_eq!(server.client().call(change), "OK; OK; OK; OK");
    assert_eq!(server.client().call("ping\nauth new"), "-NOAUTH Authentication required.; OK");
    assert_eq!(Config::from_args(flags).unwrap().get("requirepass").unwrap(), "old");
}
