//! `COMMAND`, `LATENCY` and `MEMORY`.

use crate::support::Running;

#[test]
fn every_command_has_a_summary_and_can_be_named_in_a_rule() {
    let server = Running::new(&[]);
    let mut client = server.client();
    for name in client.call("command list").trim_matches(['[', ']']).split(' ') {
        let docs = client.call(&format!("command docs {name}"));
        assert!(docs.contains(". group "), "add {name} to src/catalog/commands.txt");
        assert_eq!(client.call(&format!("acl setuser app -{name}")), "OK");
    }
}

#[test]
fn commands_are_described_as_clients_expect() {
    Running::new(&[]).client().converse(
        "command docs expire nothing => [expire [summary Makes a key expire after so many seconds. group generic arguments [\
            [name key type key flags []] [name seconds type integer flags []] \
            [name nx-choice type oneof flags [optional] arguments [[name nx type pure-token token NX flags []] \
            [name xx type pure-token token XX flags []] [name gt type pure-token token GT flags []] \
            [name lt type pure-token token LT flags []]]]]]]
         command info lpop => [[lpop :-2 [write fast] :1 :1 :1 [@write @list @fast] [] [[flags [RW access delete] \
            begin_search [type index spec [index :1]] find_keys [type range spec [lastkey :0 keystep :1 limit :0]]]] []]]
         command getkeysandflags sort a limit 0 1 store b => [[a [RO access]] [b [OW update]]]
         command getkeysandflags set a b get => [[a [RW access update]]]
         command list filterby aclcat hyperloglog => [pfadd pfcount pfdebug pfmerge]
         slowlog help => [SLOWLOG <subcommand> [<arg> [value] [opt] ...]. Subcommands are: HELP     Lists the subcommands. \
            GET [count]     Lists the latest slow commands. LEN     Counts the entries of the slow log. \
            RESET     Empties the slow log.]
         cluster slots => -ERR This instance has cluster support disabled",
    );
}

#[test]
fn a_delay_past_the_threshold_is_recorded() {
    let server = Running::new(&["--enable-debug-command", "local"]);
    let mut client = server.client();
    assert_eq!(client.call("debug sleep 0.02\nlatency latest"), "OK; []");
    client.call("config set latency-monitor-threshold 10\ndebug sleep 0.02");
    let history = client.call("latency history command");
    let longest = history.split(']').filter_map(|sample| sample.rsplit(':').next()?.parse::<u64>().ok()).max();
    assert!(longest >= Some(20), "{history}");
    assert!(client.call("latency graph command").contains("####") && client.call("latency doctor").contains("SLOWLOG"));
    assert_eq!(
        client.call("config set latency-monitor-threshold 0\nlatency reset command\nlatency history command"),
        "OK; :1; []"
    );
    let percentiles = client.info("latency_percentiles_usec_debug");
    assert!(
        percentiles["p50=".len()..].split(',').next().unwrap().parse::<f64>().unwrap() >= 20_000.0,
        "{percentiles}"
    );
    assert!(Running::new(&[]).client().call("debug sleep 0").starts_with("-ERR DEBUG command not allowed"));
}

#[test]
fn a_histogram_accounts_for_every_call_though_few_are_timed() {
    let server = Running::new(&[]);
    let mut client = server.client();
    client.call(&"get k\n".repeat(1000));
    let histogram = client.call("latency histogram get set");
    assert!(
        histogram.starts_with("[get [calls :1000 histogram_usec [") && histogram.ends_with(" :1000]]]"),
        "{histogram}"
    );
}

#[test]
fn memory_stats_follow_the_data() {
    let server = Running::new(&[]);
    let mut client = server.client();
    client.call("setrange k 1000000 x");
    let expected = format!("keys.count :1 keys.bytes-per-key :{0} dataset.bytes :{0} ", client.info("used_memory"));
    assert!(client.call("memory stats").contains(&expected));
    assert!(client.call("config set maxmemory 1000\nmemory doctor").contains("over maxmemory"));
    assert_eq!(client.call("memory purge"), "OK");
}
