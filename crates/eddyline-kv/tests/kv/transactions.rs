//! `MULTI`, `EXEC` and `WATCH`.

use crate::support::{Running, everywhere};

#[test]
fn a_command_that_fails_in_exec_leaves_the_others_running() {
    everywhere(&[], |server| {
        let replies = server.client().call("multi\nset k v\nincr k\nselect 1\nget k\nexec");
        assert!(replies.ends_with("QUEUED; [OK -ERR value is not an integer or out of range OK nil]"), "{replies}");
    });
}

#[test]
fn a_command_that_is_refused_while_queueing_aborts_the_transaction() {
    let server = Running::new(&[]);
    let replies = server.client().call("multi\nset k v\nget\nexec\nget k");
    assert!(replies.ends_with("-EXECABORT Transaction discarded because of previous errors.; nil"), "{replies}");
}

#[test]
fn a_transaction_longer_than_a_batch_runs_whole() {
    let server = Running::new(&[]);
    let replies = server.client().call(&format!("multi\n{}exec", "incr n\n".repeat(1000)));
    assert!(replies.contains("QUEUED; [:1 :2 ") && replies.ends_with(" :999 :1000]"));
}

#[test]
fn exec_fails_exactly_when_a_watched_key_has_changed() {
    let server = Running::new(&[]);
    let (mut watcher, mut other) = (server.client(), server.client());
    let changes = ["set k 2", "del k", "expire k 100", "flushall", "swapdb 0 1", "rename k j", "set missing 1"];
    let harmless = ["get k", "set j 2", "setnx k 2", "del missing", "select 1\nset k 2\nflushdb\nselect 0"];
    for (commands, expected) in [(&changes[..], "nil"), (&harmless[..], "[PONG]")] {
        for command in commands {
            watcher.call("flushall\nset k 1\nwatch k missing");
            other.call(command);
            assert_eq!(watcher.call("multi\nping\nexec"), format!("OK; QUEUED; {expected}"), "after {command}");
        }
    }
}

#[test]
fn concurrent_check_and_set_loses_no_update() {
    everywhere(&[], |server| {
        server.client().call("set n 0");
        let increment = || {
            let (mut client, mut done) = (server.client(), 0);
            while done < 50 {
                let seen: u32 = client.call("watch n\nget n")["OK; ".len()..].parse().unwrap();
                done += u32::from(client.call(&format!("multi\nset n {}\nexec", seen + 1)).ends_with("[OK]"));
            }
        };
        std::thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(increment))));
        assert_eq!(server.client().call("get n"), "200");
    });
}
