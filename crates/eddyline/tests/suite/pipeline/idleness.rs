//! Idle events, and the timeouts for idle and stalled channels.

use super::*;

#[test]
fn the_idle_timeout_counts_whole_messages_and_never_fires_early() {
    let channel =
        TestChannel::new(Pipeline::new().then(Lines::new()).then(IdleTimeout::new(10 * SECOND)).handle(|_, _| {}));
    channel.advance(9 * SECOND);
    channel.receive("whole\n");
    channel.advance(9 * SECOND);
    channel.receive("trickle");
    channel.advance(Duration::from_millis(999));
    assert!(channel.control().is_open());
    channel.advance(Duration::from_millis(1));
    assert!(matches!(channel.control().error(), Some(Error::Idle(_))));
}

#[test]
fn a_slow_download_is_never_cut_but_one_that_stops_is() {
    let channel = TestChannel::new(echo().on(IdleTimeout::new(SECOND)));
    channel.set_window(Some(0));
    channel.receive([0; 100]);
    for _ in 0..10 {
        channel.advance(59 * SECOND);
        channel.set_window(Some(1));
    }
    assert!(channel.control().is_open());
    channel.advance(60 * SECOND);
    assert!(matches!(channel.control().error(), Some(Error::Stalled(_))));
}

#[test]
fn idle_events_repeat_for_each_quiet_direction() {
    let idle =
        IdleEvents::new().after(Idle::Reader, 2 * SECOND).after(Idle::Writer, 3 * SECOND).after(Idle::All, 5 * SECOND);
    let (channel, log, handle) = recorded(Pipeline::new().then(idle));
    channel.advance(2 * SECOND);
    assert_eq!(log.take(), "Idle(Reader)");
    channel.on_loop(|| handle.write("ping").unwrap());
    channel.advance(3 * SECOND);
    assert_eq!(log.take(), "Idle(Reader) Idle(Writer)");
    channel.advance(2 * SECOND);
    assert_eq!(log.take(), "Idle(Reader) Idle(All)");
}
