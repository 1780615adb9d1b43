//! Shared bytes go back to the caller, whatever ends their send. Their owner's destructor never runs in a driver.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use eddyline_driver::*;

use crate::rig::*;

suite!(simulated:
    sent_bytes_are_handed_back,
    bytes_of_a_closed_socket_are_handed_back,
    bytes_of_a_failed_socket_are_handed_back,
    bytes_under_way_in_a_rebuild_are_handed_back_by_close_all,
    a_destructor_that_panics_as_the_driver_drops_does_not_abort,
);

struct Owner(Arc<Vec<u8>>, fn());

impl AsRef<[u8]> for Owner {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.1();
    }
}

/// The result is shared for as long as the bytes have not been dropped.
fn send_shared(rig: &mut Rig, token: Token, len: usize, on_drop: fn()) -> Arc<Vec<u8>> {
    let (bytes, mut output) = (Arc::new(vec![7; len]), Output::default());
    output.share(Bytes::from_owner(Owner(bytes.clone(), on_drop)));
    rig.send_output(token, output);
    bytes
}

#[track_caller]
fn expect_handed_back(rig: &mut Rig, bytes: &Arc<Vec<u8>>) {
    let spent = loop {
        assert_eq!(Arc::strong_count(bytes), 2, "the driver dropped the bytes");
        match rig.driver.pop_spent() {
            Some(spent) => break spent,
            None => _ = rig.driver.poll(Some(Duration::from_millis(20)), &mut Vec::new()).unwrap(),
        }
    };
    drop(spent);
    assert_eq!(Arc::strong_count(bytes), 1);
}

/// A client whose send is stuck, because the server does not read.
fn stalled_send(rig: &mut Rig, on_drop: fn()) -> (Token, Token, Arc<Vec<u8>>) {
    let (client, server) = rig.pair();
    rig.driver.set_reading(server, false);
    let bytes = send_shared(rig, client, FLOOD_BYTES, on_drop);
    rig.settle();
    (client, server, bytes)
}

fn sent_bytes_are_handed_back(mut rig: Rig) {
    for len in [64 << 10, FLOOD_BYTES] {
        let (client, _) = rig.pair();
        let bytes = send_shared(&mut rig, client, len, || ());
        expect_handed_back(&mut rig, &bytes);
    }
}

fn bytes_of_a_closed_socket_are_handed_back(mut rig: Rig) {
    let (client, _, bytes) = stalled_send(&mut rig, || ());
    rig.driver.close(client, Close::Reset);
    expect_handed_back(&mut rig, &bytes);
    let too_late = send_shared(&mut rig, client, 64 << 10, || ());
    expect_handed_back(&mut rig, &too_late);
}

fn bytes_of_a_failed_socket_are_handed_back(mut rig: Rig) {
    let (client, server) = rig.pair();
    rig.driver.close(server, Close::Reset);
    rig.failure(client);
    let bytes = send_shared(&mut rig, client, 64 << 10, || ());
    expect_handed_back(&mut rig, &bytes);
}

fn bytes_under_way_in_a_rebuild_are_handed_back_by_close_all(mut rig: Rig) {
    let (.., bytes) = stalled_send(&mut rig, || ());
    rig.driver.rebuild().unwrap();
    rig.driver.close_all();
    assert_eq!(Arc::strong_count(&bytes), 2);
    drop(rig.driver.pop_spent());
    assert_eq!(Arc::strong_count(&bytes), 1);
}

fn a_destructor_that_panics_as_the_driver_drops_does_not_abort(mut rig: Rig) {
    let (.., bytes) = stalled_send(&mut rig, || panic!("the destructor"));
    assert!(catch_unwind(AssertUnwindSafe(|| drop(rig))).is_err());
    assert_eq!(Arc::strong_count(&bytes), 1);
}

/// A read that is still with the kernel would fill memory that unwinding has freed.
#[test]
fn the_ring_has_let_go_of_every_transfer_before_any_destructor_runs() {
    use std::io::{Read, Write};
    use std::os::fd::OwnedFd;
    use std::sync::OnceLock;

    static WRITER: OnceLock<std::io::PipeWriter> = OnceLock::new();
    if kernel_allows_uring() {
        let (mut rig, (mut reader, writer)) = (Rig::uring(), std::io::pipe().unwrap());
        WRITER.set(writer).unwrap();
        let (token, file) = (rig.token(), Arc::new(OwnedFd::from(reader.try_clone().unwrap()).into()));
        rig.driver.transfer(token, Transfer::read(file, 0, 1));
        stalled_send(&mut rig, || {
            WRITER.get().unwrap().write_all(b"12").unwrap();
            panic!("the destructor");
        });
        assert!(catch_unwind(AssertUnwindSafe(|| drop(rig))).is_err());
        assert_eq!(reader.read(&mut [0; 2]).unwrap(), 2);
    }
}

#[test]
fn the_bytes_of_a_failed_write_to_a_file_are_handed_back() {
    if kernel_allows_uring() {
        let (mut rig, bytes) = (Rig::uring(), Arc::new(vec![7; 100]));
        let (token, read_only) = (rig.token(), Arc::new(std::fs::File::open("/dev/null").unwrap()));
        rig.driver.transfer(token, Transfer::write(read_only, Some(0), Bytes::from_owner(Owner(bytes.clone(), || ()))));
        expect_handed_back(&mut rig, &bytes);
    }
}
