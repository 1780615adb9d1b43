//! Clients that send much, read little, or leave early.

use crate::support::{Client, encode, eventually, everywhere};

const MIB: usize = 1 << 20;

/// A number from the line of `CLIENT LIST` for the client called `name`.
fn listed(operator: &mut Client, name: &str, field: &str) -> Option<usize> {
    let list = operator.call("client list");
    let line = list.lines().find(|line| line.contains(&format!(" name={name} ")))?;
    line.split(' ').find_map(|word| word.strip_prefix(field)?.strip_prefix('=')?.parse().ok())
}

#[test]
fn a_client_that_does_not_read_is_held_back_and_then_gets_every_reply() {
    everywhere(&["--client-output-buffer-limit", "normal 8mb 0 0"], |server| {
        let (mut operator, mut slow, value) = (server.client(), server.client(), "v".repeat(MIB));
        operator.call_words(&["set", "k", &value]);
        slow.call("client setname slow");
        slow.send(&"get k\r\nincr done\r\n".repeat(40));
        eventually(|| {
            listed(&mut operator, "slow", "omem") > Some(MIB) && listed(&mut operator, "slow", "qbuf") > Some(0)
        });
        assert!(operator.call("get done").parse::<usize>().unwrap() < 40);
        // Its input is still read, or this would never return.
        slow.send_bytes(encode(&["set", "other", &value]).repeat(20));
        for count in 1..=40 {
            assert!(slow.read() == value);
            assert_eq!(slow.read(), format!(":{count}"));
        }
        (0..20).for_each(|_| assert_eq!(slow.read(), "OK"));
        eventually(|| ["omem", "qbuf"].map(|field| listed(&mut operator, "slow", field)) == [Some(0); 2]);
        operator.await_info("mem_clients_normal", "0");
    });
}

#[test]
fn commands_that_were_held_back_still_run_after_their_client_has_left() {
    everywhere(&[], |server| {
        let mut operator = server.client();
        operator.call_words(&["set", "k", &"v".repeat(MIB)]);
        let mut leaver = server.client();
        leaver.send(&format!(
            "client setname leaver\r\n{}set last 1\r\nblpop list 0\r\nset never 1",
            "get k\r\n".repeat(40)
        ));
        eventually(|| listed(&mut operator, "leaver", "qbuf") > Some(0));
        drop(leaver);
        operator.await_info("connected_clients", "1");
        assert_eq!(operator.call("mget last never\nrpush list x\nllen list"), "[1 nil]; :1; :1");
    });
}

#[test]
fn a_client_that_ends_its_input_or_garbles_it_first_gets_the_replies_that_it_is_owed() {
    everywhere(&[], |server| {
        let value = "v".repeat(MIB);
        server.client().call_words(&["set", "k", &value]);
        for (ending, last) in [("", "closed"), ("*x\r\n", "-ERR Protocol error: invalid multibulk length")] {
            let mut client = server.client();
            client.send_bytes("get k\r\n".repeat(20) + ending);
            client.end_output();
            (0..20).for_each(|_| assert!(client.read() == value));
            assert_eq!(client.read(), last);
        }
    });
}

#[test]
fn maxmemory_clients_closes_the_largest_clients_but_none_that_has_asked_to_stay() {
    everywhere(&["--maxmemory-clients", "3mb"], |server| {
        let mut operator = server.client();
        let mut start_set = |name: &str, sent: usize, no_evict: &str| {
            let mut client = server.client();
            client.call(&format!("client setname {name}\nclient no-evict {no_evict}"));
            let command = encode(&["set", name, &"v".repeat(5 * MIB)]);
            client.send_bytes(&command[..sent]);
            eventually(|| listed(&mut operator, name, "qbuf").is_none_or(|bytes| bytes + 20_000 > sent));
            (client, command[sent..].to_vec())
        };
        let (mut protected, rest) = start_set("protected", 4 * MIB, "on");
        let (mut large, _) = start_set("large", 2 * MIB, "off");
        let (_small, _) = start_set("small", MIB * 3 / 2, "off");
        assert_eq!([large.read(), operator.info("evicted_clients")], ["closed", "1"]);
        assert!(listed(&mut operator, "small", "qbuf").is_some());
        protected.send_bytes(rest);
        assert_eq!(protected.read(), "OK");
    });
}

#[test]
fn input_past_the_total_for_all_clients_is_refused_with_the_reason() {
    everywhere(&["--total-query-buffer-limit", "4mb"], |server| {
        let refusal = "-ERR all clients' unfinished and waiting commands exceed total-query-buffer-limit";
        let mut unfinished = server.client();
        unfinished.send_bytes(encode(&["set", "k", &"v".repeat(5 * MIB)]));
        assert_eq!([unfinished.read(), unfinished.read()], [refusal, "closed"]);
        let mut waiting = server.blocked("blpop list 0");
        waiting.send_bytes(encode(&["set", "k", &"v".repeat(1000)]).repeat(6000));
        assert_eq!([waiting.read(), waiting.read()], [refusal, "closed"]);
        eventually(|| server.client().call_words(&["set", "k", &"v".repeat(2 * MIB)]) == "OK");
    });
}

#[test]
fn maxclients_cannot_be_raised_past_the_limit_on_open_files() {
    let limit = eddyline::process::raise_descriptor_limit().unwrap().min(i32::MAX as u64);
    let server = crate::support::Running::new(&["--maxclients", &limit.to_string()]);
    let mut client = server.client();
    assert!(client.info("maxclients").parse::<u64>().unwrap() < limit);
    assert!(client.call(&format!("config set maxclients {limit}")).contains("try with"));
}
