//! Pauses, water marks, hard limits and write completion.

use super::*;

fn small_limits() -> Limits {
    Limits { high_water_bytes: 100, low_water_bytes: 50, max_backlog_bytes: 1000, ..Limits::default() }
}

#[test]
fn pauses_are_counted_and_the_end_of_input_waits_behind_unread_bytes() {
    for below in [Pipeline::new(), Pipeline::new().then(Cipher::default())] {
        let (channel, log, _) = recorded(below);
        channel.receive("par");
        let (first, second) = (channel.control().pause(), channel.control().pause());
        channel.receive("t\nlast");
        channel.end_input();
        assert!(channel.control().peer_has_ended());
        channel.on_loop(|| drop(first));
        assert_eq!(log.take(), "");
        channel.on_loop(|| drop(second));
        assert_eq!(log.take(), "part last EndOfInput closed");
        assert!(channel.take_output().to_ascii_lowercase().starts_with(b"part\nlast\n"));
    }
}

#[test]
fn looking_ahead_shows_paused_input_even_above_a_feeding_handler_and_the_end_still_waits() {
    let seen = Rc::new(RefCell::new(Vec::new()));
    let last_offer = seen.clone();
    let channel = TestChannel::new(Pipeline::new().then(Cipher::default()).handle(move |input, channel| {
        last_offer.replace(input.bytes().to_ascii_lowercase());
        if !channel.is_paused() {
            input.take_all();
        }
    }));
    let pause = channel.control().pause();
    channel.receive("one");
    assert_eq!(seen.take(), b"");

    let _look_ahead = channel.control().look_ahead();
    channel.receive("two");
    channel.end_input();
    assert_eq!(seen.take(), b"onetwo");
    assert!(!channel.output_has_ended());

    channel.on_loop(|| drop(pause));
    assert!(channel.output_has_ended() && channel.control().error().is_none());
}

#[test]
fn a_pause_inside_a_batch_stops_the_next_message_even_above_a_feeding_handler() {
    let channel =
        TestChannel::new(Pipeline::new().then(Cipher::default()).then(Lines::new()).handle(|line, channel| {
            let (handle, pause, line) = (channel.handle(), channel.pause(), line.to_owned());
            time::after(SECOND, move || drop((handle.write(line), pause)));
        }));
    channel.receive("A\nB\n");
    channel.end_input();
    channel.advance(SECOND);
    assert_eq!(channel.take_output(), b"A\n");
    channel.advance(SECOND);
    assert_eq!(channel.take_output(), b"B\nBYE");
    assert!(channel.control().is_closed());
}

#[test]
fn an_accepted_channel_stops_decoding_above_the_high_water_mark_until_the_low_one() {
    let (channel, log, _) = recorded(Pipeline::new());
    let line = "x".repeat(59);
    channel.control().set_limits(small_limits());
    channel.set_window(Some(0));
    channel.receive(format!("{line}\n{line}\nnext\n"));
    assert_eq!(log.take(), format!("{line} {line} Writability(false)"));
    channel.set_window(Some(69));
    assert_eq!((log.take().as_str(), channel.control().backlog()), ("", 51));
    channel.set_window(Some(1));
    assert_eq!(log.take(), "Writability(true) next");
}

#[test]
fn whoever_saw_unwritable_is_told_even_if_the_backlog_drains_at_once() {
    let (channel, log, handle) = recorded(Pipeline::new().then(Cipher::default()));
    channel.control().set_limits(small_limits());
    channel.on_loop(|| {
        handle.write("x".repeat(200)).unwrap();
        assert!(!handle.is_writable());
    });
    assert_eq!(log.take(), "Writability(false) Writability(true)");
}

#[test]
fn one_message_of_any_size_fits_but_a_write_past_the_hard_limit_closes_the_channel() {
    let (channel, log, handle) = recorded(Pipeline::new());
    channel.control().set_limits(small_limits());
    channel.set_window(Some(0));
    assert_eq!(channel.on_loop(|| handle.write("x".repeat(5000))), Ok(()));
    assert!(channel.control().is_open());
    assert_eq!(channel.on_loop(|| handle.write("more")), Err(WriteError::Full(1000)));
    assert_eq!(log.take(), "Writability(false) Error(OutputOverflow(1000)) closed");
    assert_eq!(handle.write("late"), Err(WriteError::Closed));
    assert!(!channel.output_has_ended(), "a cut-off stream must be reset");
}

#[test]
fn the_hard_limit_counts_writes_from_other_threads_and_from_handlers() {
    let (channel, _, handle) = recorded(Pipeline::new());
    channel.control().set_limits(small_limits());
    let remote = handle.remote();
    let accepted = std::thread::spawn(move || (0..100).take_while(|_| remote.write("x".repeat(76)).is_ok()).count());
    assert_eq!(accepted.join().unwrap(), 11);
    channel.take_output();
    assert!(matches!(channel.control().error(), Some(Error::OutputOverflow(1000))));

    struct Pong;
    impl Handler<Stream> for Pong {
        type Above = Stream;
        fn read(&mut self, input: Input<'_>, context: &mut Context<'_, Stream, Self>) {
            context.write(input.take_all());
        }
        fn write(&mut self, _: Payload<'_>, _: &mut dyn Sink<Stream>) {}
    }
    let channel = TestChannel::new(echo().on(Pong));
    channel.control().set_limits(small_limits());
    channel.control().set_backpressure(Backpressure::KeepReading);
    channel.set_window(Some(0));
    (0..4).for_each(|_| channel.receive([0; 400]));
    assert!(matches!(channel.control().error(), Some(Error::OutputOverflow(1000))));
}

#[test]
fn a_file_region_does_not_count_against_the_hard_limit() {
    let mut file = tempfile::tempfile().unwrap();
    std::io::Write::write_all(&mut file, &[b'f'; 5000]).unwrap();
    let region = FileRegion { file: file.into(), offset: 1000, len: 4000 };
    let channel = TestChannel::new(Pipeline::new().handle(move |input, channel| {
        channel.write(region.clone());
        channel.write(input.take_all());
    }));
    channel.control().set_limits(small_limits());
    channel.receive("end");
    assert_eq!(channel.take_output(), [&[b'f'; 4000][..], b"end"].concat());
}

#[test]
fn input_that_nobody_takes_is_bounded() {
    let channel = TestChannel::new(Pipeline::new().handle(|_, _| {}));
    channel.control().set_limits(Limits { max_unread_bytes: 1000, ..Limits::default() });
    channel.receive([0; 1000]);
    assert!(channel.control().is_open());
    (0..2).for_each(|_| channel.receive([0]));
    assert!(matches!(channel.control().error(), Some(Error::InputOverflow(1000))));
}

#[test]
fn every_request_for_write_completion_is_resolved_once() {
    let (channel, log, handle) = recorded(Pipeline::new().then(Cipher::default()));
    channel.set_window(Some(0));
    for name in ["one", "two"] {
        let log = log.clone();
        channel.on_loop(|| {
            handle.write(name).unwrap();
            handle.on_flushed(move |outcome| log.add(format!("{name}:{}", outcome.is_ok())));
        });
    }
    channel.set_window(Some(3));
    assert_eq!(log.take(), "");
    channel.set_window(Some(1));
    assert_eq!(log.take(), "one:true");
    channel.reset();
    assert_eq!(log.take(), "Disconnected(Io(Kind(ConnectionReset))) Error(Io(Kind(ConnectionReset))) two:false closed");
}

#[test]
fn a_handler_that_awaits_a_flush_with_the_channel_s_waker_rests_until_the_peer_reads() {
    struct Waiter(Option<futures_lite::future::BoxedLocal<Result<(), Error>>>, usize);

    impl Application<Stream> for Waiter {
        fn read(&mut self, input: Input<'_>, channel: &mut Channel<'_, Stream>) {
            let len = input.bytes().len();
            channel.write(input.take(len));
            self.0 = Some(Box::pin(channel.flushed()));
            self.woken(channel);
        }

        fn woken(&mut self, channel: &mut Channel<'_, Stream>) {
            self.1 += 1;
            assert!(self.1 < 10, "each flush wakes the handler, which starts another");
            let context = &mut std::task::Context::from_waker(channel.control().waker());
            if self.0.take_if(|flushed| flushed.as_mut().poll(context).is_ready()).is_some() {
                channel.write(", flushed");
            }
        }
    }

    let channel = TestChannel::new(Pipeline::new().finish(Waiter(None, 0)));
    channel.set_window(Some(0));
    channel.receive("sent");
    channel.set_window(None);
    assert_eq!(channel.take_output(), b"sent, flushed");
}

#[test]
fn a_write_from_another_thread_is_judged_by_the_backlog_that_is_left() {
    let (channel, _, handle) = recorded(Pipeline::new());
    channel.control().set_limits(small_limits());
    channel.set_window(Some(0));
    let remote = handle.remote();
    remote.write("x".repeat(2000)).unwrap();
    channel.set_window(Some(1500));
    assert_eq!(remote.write("fits"), Ok(()));
}
