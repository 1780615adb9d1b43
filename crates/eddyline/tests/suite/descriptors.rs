//! Unix sockets, pipes, passed descriptors and watched ones.

use std::cell::Cell;
use std::fs::File;
use std::io::{ErrorKind, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::rc::Rc;
use std::time::Duration;

use eddyline::codec::Lines;
use eddyline::driver::simulated::{Faults, Network};
use eddyline::net::{self, Address, DescriptorSocket};
use eddyline::watch::{Interest, Watch};
use eddyline::{Client, Pipeline, Server, spawn, testing, time};

use crate::support::*;

fn descriptor_sockets() -> (DescriptorSocket, DescriptorSocket) {
    let (near, far) = DescriptorSocket::pair().unwrap();
    (DescriptorSocket::new(near).unwrap(), DescriptorSocket::new(far).unwrap())
}

fn watched_pair() -> (Watch<UnixStream>, UnixStream) {
    let (near, far) = UnixStream::pair().unwrap();
    near.set_nonblocking(true).unwrap();
    (Watch::new(near).unwrap(), far)
}

on_both_drivers! {
    fn a_wait_that_is_given_up_leaves_no_waker_behind_and_later_ones_still_wake(backend) {
        struct Unused;
        impl std::task::Wake for Unused {
            fn wake(self: std::sync::Arc<Self>) {
                panic!("the wait was given up");
            }
        }
        block_on(backend, async {
            let (near, mut far) = UnixStream::pair().unwrap();
            let (near, waker) = (Watch::new(near).unwrap(), std::sync::Arc::new(Unused));
            let polled = Box::pin(near.readable()).as_mut().poll(&mut std::task::Context::from_waker(&waker.clone().into()));
            assert!(polled.is_pending());
            assert_eq!(std::sync::Arc::strong_count(&waker), 1);
            far.write_all(b"x").unwrap();
            near.readable().await.unwrap();
        });
    }

    fn a_unix_server_replaces_a_stale_file_but_not_a_live_server_or_another_file(backend) {
        let directory = tempfile::tempdir().unwrap();
        let (path, notes) = (directory.path().join("app.sock"), directory.path().join("notes"));
        drop(UnixListener::bind(&path).unwrap());
        // A child that another test is starting may hold the listener for a moment.
        wait_until(|| UnixStream::connect(&path).is_err());
        std::fs::write(&notes, "keep me").unwrap();
        let serve = |path: &std::path::Path| Server::bind(Address::Unix(path.into()))?.loops(1).loop_options(options(backend)).start(shout);

        let server = serve(&path).unwrap();
        assert_eq!(serve(&path).unwrap_err().kind(), ErrorKind::AddrInUse);
        assert_eq!(serve(&notes).unwrap_err().kind(), ErrorKind::AddrInUse);
        assert_eq!(std::fs::read_to_string(notes).unwrap(), "keep me");
        block_on(backend, async move {
            let address = format!("unix:{}", path.display());
            let mut connection = Client::new().open(address, Pipeline::new().then(Lines::new())).await.unwrap();
            connection.write("hello").await.unwrap();
            assert_eq!(connection.read().await.unwrap().unwrap(), "HELLO");
        });
        server.shutdown();
    }

    fn a_pipe_carries_more_than_it_holds_and_then_ends(backend) {
        block_on(backend, async {
            let (reader, writer) = std::io::pipe().unwrap();
            let ((reading, input), (writing, output)) = (Pipeline::new().into_connection(), Pipeline::new().into_connection());
            net::attach(reader, reading);
            net::attach(writer, writing);
            spawn(async { output.await.unwrap().write(pattern(3 << 20)).await.unwrap() });
            let (mut input, mut received) = (input.await.unwrap(), Vec::new());
            while let Some(bytes) = input.read().await.unwrap() {
                received.extend_from_slice(&bytes);
            }
            assert!(received == pattern(3 << 20));
        });
    }

    fn a_passed_socket_becomes_a_channel_at_the_other_end(backend) {
        block_on(backend, async {
            let ((near, far), (client, server)) = (descriptor_sockets(), UnixStream::pair().unwrap());
            far.on_message(|bytes, mut descriptors| {
                assert_eq!(bytes, b"serve this");
                net::attach(descriptors.remove(0), shout());
            });
            near.send(b"serve this", &[server.as_fd()]).await.unwrap();
            drop(server);
            let (pipeline, connection) = Pipeline::new().then(Lines::new()).into_connection();
            net::attach(client, pipeline);
            let mut connection = connection.await.unwrap();
            connection.write("passed").await.unwrap();
            assert_eq!(connection.read().await.unwrap().unwrap(), "PASSED");
        });
    }

    fn messages_keep_their_bounds_under_back_pressure_until_the_peer_goes(backend) {
        block_on(backend, async {
            let (near, far) = descriptor_sockets();
            let lengths = [0, 128 << 10, 1, 128 << 10, 128 << 10, 128 << 10, 0];
            far.try_send(b"never read", &[]).unwrap();
            spawn(async move {
                for len in lengths {
                    near.send(&pattern(len), &[]).await.unwrap();
                }
                assert_eq!(near.send(&pattern((128 << 10) + 1), &[]).await.unwrap_err().kind(), ErrorKind::InvalidInput);
            });
            for len in lengths {
                assert!(far.receive().await.unwrap().unwrap().0 == pattern(len));
            }
            assert!(far.receive().await.unwrap().is_none());
        });
    }

    fn a_message_carries_as_many_descriptors_as_the_kernel_allows(backend) {
        block_on(backend, async {
            let ((near, far), file) = (descriptor_sockets(), File::open("/dev/null").unwrap());
            assert_eq!(near.try_send(b"", &[file.as_fd(); 254]).unwrap_err().kind(), ErrorKind::InvalidInput);
            near.try_send(b"", &[file.as_fd(); 253]).unwrap();
            assert_eq!(far.receive().await.unwrap().unwrap().1.len(), 253);
        });
    }

    fn every_waiting_task_hears_of_readiness_even_after_one_gave_up(backend) {
        block_on(backend, async {
            let (near, mut far) = watched_pair();
            let near = Rc::new(near);
            time::timeout(Duration::from_millis(2), near.readable()).await.unwrap_err();
            let waiters = [near.clone(), near].map(|near| spawn(async move { near.readable().await }));
            time::sleep(Duration::from_millis(2)).await;
            assert!(!waiters[0].is_finished());
            far.write_all(b"x").unwrap();
            for waiter in waiters {
                waiter.await.unwrap().unwrap();
            }
        });
    }

    fn a_callback_is_called_for_as_long_as_input_is_left(backend) {
        block_on(backend, async {
            let (near, mut far) = watched_pair();
            far.write_all(b"abc.").unwrap();
            let until_the_stop = |mut socket: &UnixStream| {
                let mut byte = [0];
                socket.read_exact(&mut byte).unwrap();
                byte != *b"."
            };
            near.on_ready(Interest::Read, until_the_stop).await.unwrap().unwrap();
        });
    }

    fn a_descriptor_that_is_always_ready_does_not_starve_timers(backend) {
        block_on(backend, async {
            let ((near, _far), fired) = (watched_pair(), Rc::new(Cell::new(false)));
            let timer = fired.clone();
            spawn(async move {
                time::sleep(Duration::from_millis(1)).await;
                timer.set(true);
            });
            while !fired.get() {
                near.write_with(|_| Ok(())).await.unwrap();
            }
        });
    }

    fn an_idle_watch_neither_keeps_the_loop_alive_nor_minds_outliving_it(backend) {
        let event_loop = event_loop(backend);
        let (near, _far) = event_loop.enter(watched_pair);
        event_loop.run().unwrap();
        drop(event_loop);
        let error = block_on(backend, async move { near.readable().await.unwrap_err() });
        assert!(error.to_string().contains("its loop has stopped"), "{error}");
    }
}

#[test]
fn a_simulated_loop_refuses_a_real_descriptor() {
    let event_loop = testing::simulated_loop(&Network::new(0, Faults::none()));
    let error = event_loop.block_on(async { watched_pair().0.readable().await.unwrap_err() }).unwrap();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
}
