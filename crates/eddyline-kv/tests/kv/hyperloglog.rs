//! HyperLogLog. The fixed replies are those of Redis 7.2.

use fastrand::Rng;

use crate::support::Running;

#[test]
fn sketches_count_and_merge() {
    Running::new(&[]).client().converse(
        "pfadd a x y z => :1
         pfadd a x => :0
         pfadd b z w => :1
         pfadd empty => :1
         pfcount a => :3
         pfcount a b absent => :4
         pfmerge a b => OK
         pfcount a => :4
         pfdebug decode b => Z:4168 v:2,1 Z:4412 v:1,1 Z:7802",
    );
}

#[test]
fn both_encodings_hold_the_same_registers_and_give_the_estimate_that_redis_does() {
    let server = Running::new(&[]);
    let mut client = server.client();
    client.call("pfadd dense\npfdebug todense dense");
    for (count, encoding, estimate) in [(1000, "sparse", ":1001"), (50_000, "dense", ":50353")] {
        let fill = format!("for i = 1, {count} do redis.call('pfadd', 'grown', i) redis.call('pfadd', 'dense', i) end");
        client.call_words(&["eval", &fill, "0"]);
        assert_eq!(client.call("pfdebug encoding grown"), encoding);
        assert_eq!(client.call("pfdebug getreg grown"), client.call("pfdebug getreg dense"));
        assert_eq!([client.call("pfcount grown"), client.call("pfcount dense")], [estimate; 2]);
    }
}

#[test]
fn a_damaged_sketch_gets_an_error() {
    Running::new(&[]).client().converse(
        "set text hello => OK
         pfadd text x => -WRONGTYPE Key is not a valid HyperLogLog string value.
         pfadd long x => :1
         append long hello => :25
         pfcount long => -INVALIDOBJ Corrupted HLL object detected
         pfmerge other long => -INVALIDOBJ Corrupted HLL object detected
         exists other => :0",
    );
}

#[test]
fn no_damage_to_a_sketch_ends_the_connection() {
    let (server, mut rng) = (Running::new(&["--hll-sparse-max-bytes", "100"]), Rng::with_seed(1));
    let mut client = server.client();
    for round in 0..500 {
        let damage: String = (0..rng.usize(1..4)).map(|_| format!("\\x{:02x}", rng.u8(..))).collect();
        let elements: String = (0..rng.usize(..40)).map(|_| format!(" {}", rng.u32(..))).collect();
        client.call(&format!("del s\npfadd s{elements}\nsetrange s {} \"{damage}\"", rng.usize(4..60)));
        let replies = client.call(&format!("pfadd s {round} a b c\npfcount s\npfcount s s\npfmerge s s"));
        let is_expected =
            |reply: &str| [":", "OK", "-INVALIDOBJ", "-WRONGTYPE"].iter().any(|start| reply.starts_with(start));
        assert!(replies.split("; ").all(is_expected), "{replies}");
    }
}
