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

#[test]
fn a_peer_whose_pings_wait_behind_our_pause_is_idle_only_once_they_stop() {
    let (channel, log, handle) = recorded(Pipeline::new().then(IdleEvents::new().after(Idle::Reader, 3 * SECOND)));
    let _pause = handle.pause();
    for _ in 0..10 {
        channel.advance(2 * SECOND);
        channel.receive("ping\n");
    }
    assert_eq!(log.take(), "");
    channel.advance(3 * SECOND);
    assert_eq!(log.take(), "Idle(Reader)");
}

#[test]
fn a_peer_is_never_idle_while_we_leave_its_socket_unread() {
    let (channel, log, handle) = recorded(Pipeline::new().then(IdleEvents::new().after(Idle::Reader, 3 * SECOND)));
    let _pause = handle.pause();
    channel.receive([b'x'; 100_000]);
    channel.advance(100 * SECOND);
    assert_eq!(log.take(), "");
}

#[test]
fn the_idle_timeout_gives_a_whole_period_after_a_long_pause() {
    let channel = TestChannel::new(echo().on(IdleTimeout::new(10 * SECOND)));
    let pause = channel.control().pause();
    channel.advance(19 * SECOND);
    channel.on_loop(|| drop(pause));
    channel.advance(9 * SECOND);
    assert!(channel.control().is_open());
    channel.advance(SECOND);
    assert!(matches!(channel.control().error(), Some(Error::Idle(_))));
}

#[test]
fn a_task_gets_events_in_their_order_among_messages() {
    let (idle, log) = (IdleEvents::new().after(Idle::Reader, 3 * SECOND), Log::default());
    let seen = log.clone();
    let channel = TestChannel::new(Pipeline::new().then(Lines::new()).then(idle).spawn(async move |mut connection| {
        while let Some(incoming) = connection.next().await? {
            seen.add(format!("{incoming:?}"));
        }
        Ok(())
    }));
    channel.receive("a\n");
    channel.advance(3 * SECOND);
    channel.receive("b\n");
    channel.on_loop(|| channel.control().fire_event(Event::Shutdown));
    assert_eq!(log.take(), r#"Message("a") Event(Idle(Reader)) Message("b") Event(Shutdown)"#);
    assert!(channel.output_has_ended());
}

#[test]
fn a_task_that_only_reads_is_warned_that_it_skips_idle_events_and_its_own_error_is_logged() {
    let idle = IdleEvents::new().after(Idle::Reader, SECOND);
    let log = crate::logs::logged_by(|| {
        let channel = TestChannel::new(
            Pipeline::new()
                .then(Lines::new())
                .then(idle)
                .spawn(async |mut connection| Err(Error::other(connection.read().await?.unwrap()))),
        );
        channel.advance(2000 * SECOND);
        channel.receive("out of\rcheese\n");
        let reset = TestChannel::new(Pipeline::new().spawn(async |mut connection| connection.read().await.map(drop)));
        reset.reset();
    });
    let lines: Vec<_> = log.lines().collect();
    assert!(matches!(lines[..], [idle, own] if idle.contains("call `next`") && own.contains(r"of\rcheese")), "{log}");
}
