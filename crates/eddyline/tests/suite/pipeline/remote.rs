//! Controlling a channel from another thread.

use std::sync::mpsc;
use std::thread;

use eddyline::channel::ChannelGroup;
use eddyline::codec::LengthField;
use futures_lite::future::block_on;

use super::*;
use crate::support::{ask, read_all, server, start};

fn elsewhere<T: Send>(action: impl FnOnce() -> T + Send) -> T {
    thread::scope(|scope| scope.spawn(action).join().unwrap())
}

#[test]
fn a_failure_follows_the_queued_messages_and_reaches_the_application() {
    let (channel, log, handle) = recorded(Pipeline::new());
    let remote = handle.remote();
    elsewhere(|| {
        remote.write("first").unwrap();
        remote.fail(Error::Malformed("taken over"));
        assert_eq!(remote.write("late"), Err(WriteError::Closed));
    });
    assert_eq!(channel.take_output(), b"first\n");
    assert!(log.take().contains("taken over") && !remote.is_closed());
    channel.end_input();
    assert!(matches!(block_on(remote.closed()), Err(Error::Malformed("taken over"))));
}

#[test]
fn an_abort_cuts_short_a_close_that_waits_for_a_deaf_peer() {
    let (channel, _, handle) = recorded(Pipeline::new());
    channel.set_window(Some(0));
    let remote = handle.remote();
    elsewhere(|| remote.write("never read").map(|()| remote.close())).unwrap();
    channel.advance(SECOND);
    assert!(!remote.is_closed());
    elsewhere(|| remote.abort(Error::Stopped));
    channel.take_output();
    assert!(remote.is_closed() && matches!(block_on(remote.closed()), Err(Error::Stopped)));
}

#[test]
fn closures_run_in_order_even_after_an_upgrade_and_never_after_the_close() {
    let (channel, _, handle) = recorded(Pipeline::new());
    let (remote, (report, reports)) = (handle.remote(), mpsc::channel());
    channel.on_loop(|| handle.switch::<Lines>(echo()));
    for number in 0..3 {
        let report = report.clone();
        elsewhere(|| remote.run(move |control| report.send((number, control.id())).unwrap())).unwrap();
    }
    channel.end_input();
    assert_eq!(reports.try_iter().collect::<Vec<_>>(), [0, 1, 2].map(|number| (number, remote.id())));
    assert!(matches!(remote.run(|_| panic!("the channel has closed")), Err(Error::Closed)));
    assert!(block_on(channel.control().remote_control().closed()).is_ok());
}

#[test]
fn those_who_await_the_close_hear_of_a_dropped_loop() {
    let channel = TestChannel::new(echo());
    let remote = channel.control().remote_control();
    drop(channel);
    assert!(matches!(block_on(remote.closed()), Err(Error::Stopped)));
    remote.abort(Error::Closed);
}

on_both_drivers! {
    fn a_session_is_taken_over_on_another_loop_without_waiting_for_a_peer_that_reads_nothing(backend) {
        let sessions = ChannelGroup::new().then(Lines::new());
        let limits = Limits { stall_timeout: Duration::MAX, ..Limits::default() };
        let server = start(server(backend).loops(2).limits(limits), move || {
            let sessions = sessions.clone();
            Pipeline::new().then(Lines::new()).spawn(async move |mut connection| {
                let name = connection.read().await?.unwrap();
                if let Some(former) = sessions.join(name, &connection.handle()) {
                    former.abort(Error::Malformed("taken over"));
                    return connection.write(former.closed().await.unwrap_err().to_string()).await;
                }
                connection.write("welcome").await?;
                loop {
                    connection.write("x".repeat(1 << 20)).await?;
                }
            })
        });
        let (mut first, mut second) = (server.connect(), server.connect());
        assert_eq!(ask(&mut first, "ann"), "welcome");
        assert_eq!(ask(&mut second, "ann"), "taken over");
        assert_eq!(read_all(&mut second), b"");
    }
}

#[test]
fn nothing_that_handles_have_queued_follows_a_message_that_cannot_be_encoded() {
    for is_remote in [false, true] {
        let pipeline = Pipeline::new().then(LengthField::with_width(1)).handle(move |_, channel| {
            let handle = channel.handle();
            for message in [vec![7], vec![8; 300], vec![9]] {
                if is_remote { handle.remote().write(message) } else { handle.write(message) }.unwrap();
            }
        });
        let channel = TestChannel::new(pipeline);
        channel.receive([1, 0]);
        assert_eq!(channel.take_output(), [1, 7]);
        assert!(channel.output_has_ended());
    }
}
