//! `SORT` and `LCS`. The fixed replies are those of Redis 7.2.

use fastrand::Rng;

use crate::support::Running;

#[test]
fn sort_orders_by_value_or_by_other_keys_and_fetches_or_stores() {
    Running::new(&[]).client().converse(
        "rpush l 10 2 3 => :3
         sort l => [2 3 10]
         sort l alpha desc limit 1 5 => [2 10]
         sort l by nothing desc limit 0 2 => [3 2]
         mset weight:10 1 weight:2 3 weight:3 2 => OK
         hset row:2 name two => :1
         sort l by weight:* get # get row:*->name => [10 nil 3 nil 2 two]
         sort l get row:*->name store out => :3
         lrange out 0 -1 => [two  ]
         sort out by row:*->name alpha limit 0 1 => [two]
         sort out => -ERR One or more scores can't be converted into double
         sort_ro l store out => -ERR syntax error
         sort absent store out => :0
         exists out => :0
         sadd s b c a => :3
         sort s by nothing store out => :3
         lrange out 0 -1 => [a b c]
         sort row:2 => -WRONGTYPE Operation against a key holding the wrong kind of value",
    );
}

#[test]
fn sort_cannot_multiply_one_value_past_the_output_limit() {
    let server = Running::new(&["--client-output-buffer-limit", "normal 1mb 0 0"]);
    let mut client = server.client();
    client.call(&format!("setrange big 100000 x\nrpush l{}", " big".repeat(50)));
    assert!(client.call("sort l by nothing get *").ends_with("exceed client-output-buffer-limit"));
    assert!(client.call("sort l by nothing get * store out").ends_with("exceed client-output-buffer-limit"));
    assert_eq!(client.call("exists out"), ":0");
}

#[test]
fn lcs_gives_the_subsequence_its_length_or_its_pieces() {
    Running::new(&[]).client().converse(
        "mset a ohmytext b mynewtext => OK
         lcs a b => mytext
         lcs a absent len => :0
         lcs a b idx => [matches [[[:4 :7] [:5 :8]] [[:2 :3] [:0 :1]]] len :6]
         lcs a b idx minmatchlen 4 withmatchlen => [matches [[[:4 :7] [:5 :8] :4]] len :6]
         setrange long 20000 x => :20001
         lcs long long => -ERR Insufficient memory, transient memory for LCS exceeds proto-max-bulk-len",
    );
}

#[test]
fn lcs_agrees_with_the_plain_table() {
    let (server, mut rng) = (Running::new(&[]), Rng::with_seed(1));
    let mut client = server.client();
    for _ in 0..100 {
        let [first, second] = [(); 2].map(|()| (0..rng.usize(1..200)).map(|_| rng.char('a'..='d')).collect::<String>());
        let mut row = vec![0; second.len() + 1];
        for ours in first.bytes() {
            let above = row.clone();
            for (at, theirs) in second.bytes().enumerate() {
                row[at + 1] = if ours == theirs { above[at] + 1 } else { row[at].max(above[at + 1]) };
            }
        }
        client.call(&format!("mset a {first} b {second}"));
        let common = client.call("lcs a b");
        assert_eq!(common.len(), row[second.len()]);
        assert_eq!(client.call("lcs a b len"), format!(":{}", common.len()));
        for mut text in [first.bytes(), second.bytes()] {
            assert!(common.bytes().all(|wanted| text.any(|byte| byte == wanted)));
        }
    }
}
