//! Events, edits, pauses and back-pressure, on the in-memory channel.

use std::borrow::Cow;
use std::cell::RefCell;
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use eddyline::channel::{Backpressure, Held, Limits, WriteError};
use eddyline::codec::{FixedSize, Lines};
use eddyline::handler::{IdleEvents, IdleTimeout};
use eddyline::pipeline::{Context, FileRegion, Idle, Input, Payload, Sink, Stream, Text};
use eddyline::testing::TestChannel;
use eddyline::{Application, Channel, Error, Event, Handle, Handler, Pipeline, time};

use crate::support::{Log, echo, shout};

const SECOND: Duration = Duration::from_secs(1);

/// Stands in for TLS: capitals on the wire and small letters above, gathered and written on flush.
#[derive(Default)]
struct Cipher {
    gathered: Vec<u8>,
    held: Option<Held>,
}

impl Handler<Stream> for Cipher {
    type Above = Stream;

    fn read(&mut self, input: Input<'_>, context: &mut Context<'_, Stream, Self>) {
        context.feed(self, &input.take_all().to_ascii_lowercase());
    }

    fn write(&mut self, payload: Payload<'_>, below: &mut dyn Sink<Stream>) {
        self.held.get_or_insert_with(|| below.control().hold()).add(payload.size());
        self.gathered.extend(payload.as_slice().unwrap().to_ascii_uppercase());
    }

    fn flush(&mut self, context: &mut Context<'_, Stream, Self>) {
        self.held = None;
        context.write(std::mem::take(&mut self.gathered));
    }

    fn close(&mut self, context: &mut Context<'_, Stream, Self>) -> Poll<()> {
        context.write("BYE");
        Poll::Ready(())
    }
}

/// Puts a mark on each line that goes up.
struct Mark<const MARK: char>;

impl<const MARK: char> Handler<Text> for Mark<MARK> {
    type Above = Text;

    fn read(&mut self, line: &str, context: &mut Context<'_, Text, Self>) {
        context.fire(self, &format!("{line}{MARK}"));
    }

    fn write(&mut self, line: Cow<'_, str>, below: &mut dyn Sink<Text>) {
        below.write(line);
    }
}

/// Logs every call, and leaves its handle for the test.
struct Recorder(Log, Rc<RefCell<Option<Handle<Text>>>>);

impl Application<Text> for Recorder {
    fn opened(&mut self, channel: &mut Channel<'_, Text>) {
        self.0.add("opened");
        self.1.replace(Some(channel.handle()));
    }

    fn read(&mut self, line: &str, channel: &mut Channel<'_, Text>) {
        self.0.add(line);
        channel.write(line);
    }

    fn event(&mut self, event: Event, channel: &mut Channel<'_, Text>) {
        match event.as_user::<&str>() {
            Some(text) => self.0.add(text),
            None if matches!(event, Event::ReadComplete) => {}
            None => self.0.add(format!("{event:?}")),
        }
        channel.pass(event);
    }

    fn closed(&mut self, _: &mut Channel<'_, Text>) {
        self.0.add("closed");
    }
}

fn recorded(below: eddyline::pipeline::Builder<Stream>) -> (TestChannel, Log, Handle<Text>) {
    let (log, handle) = (Log::default(), Rc::default());
    let channel = TestChannel::new(below.then(Lines::new()).finish(Recorder(log.clone(), Rc::clone(&handle))));
    assert_eq!(log.take(), "opened");
    (channel, log, handle.take().unwrap())
}

fn lines(read: impl FnMut(&str, &mut Channel<'_, Text>) + 'static) -> Pipeline {
    Pipeline::new().then(Lines::new()).handle(read)
}

fn small_limits() -> Limits {
    Limits { high_water_bytes: 100, low_water_bytes: 50, max_backlog_bytes: 1000, ..Limits::default() }
}

#[track_caller]
fn at_every_split(input: &str, expected: &str, pipeline: impl Fn() -> Pipeline) {
    for first in 0..input.len() {
        for second in first..input.len() {
            let channel = TestChannel::new(pipeline());
            [&input[..first], &input[first..second], &input[second..]].iter().for_each(|piece| channel.receive(piece));
            assert_eq!(String::from_utf8(channel.take_output()).unwrap(), expected, "split at {first} and {second}");
        }
    }
}

#[test]
fn an_edit_governs_the_very_next_byte() {
    at_every_split("starttls\nA\nUPGRADE\nB\n", "ok\nA\nBB\n", || {
        lines(|line, channel| match line {
            "starttls" => {
                channel.write("ok");
                channel.insert_first(Cipher::default());
            }
            "upgrade" => channel.switch::<Lines>(lines(|line, channel| channel.write(line.repeat(2)))),
            _ => channel.write(line),
        })
    });
}

#[test]
fn handlers_can_be_inserted_replaced_and_removed() {
    at_every_split("a\nb\nc\nd\ne\nf\n", "a\nb1\nc21\nd23\ne3\nf!\n", || {
        lines(|line, channel| {
            channel.write(line);
            match line {
                "a" => channel.insert_above::<Lines, _>(Mark::<'1'>),
                "b1" => channel.insert_below::<Mark<'1'>, _>(Mark::<'2'>),
                "c21" => channel.replace::<Mark<'1'>, _>(Mark::<'3'>),
                "d23" => channel.remove::<Mark<'2'>>(),
                _ => {
                    channel.remove::<Mark<'3'>>();
                    let exclaim = Pipeline::on_link::<Text>().handle(|line, channel| channel.write(format!("{line}!")));
                    channel.switch_application(exclaim);
                }
            }
        })
    });
}

#[test]
fn removing_a_decoder_delivers_what_it_had_decoded_before_new_input() {
    let channel =
        TestChannel::new(Pipeline::new().then(Cipher::default()).then(Lines::new()).handle(|line, channel| {
            channel.write(line);
            if line == "off" {
                channel.remove::<Cipher>();
            }
        }));
    channel.receive("OFF\nOLD\nHAL");
    channel.receive("F\nNEW\n");
    assert_eq!(channel.take_output(), b"OFF\nold\nhalF\nNEW\n");
}

#[test]
fn an_edit_that_does_not_fit_closes_the_channel_and_names_the_links() {
    type Edit = fn(&mut Channel<'_, Text>);
    let edits: [(Edit, &str); 3] = [
        (|channel| channel.remove::<Lines>(), "Stream` to `eddyline::pipeline::link::Text`"),
        (|channel| channel.replace::<Lines, _>(FixedSize::new(1)), "must lead from the link"),
        (|channel| channel.remove::<Cipher>(), "it has no handler `suite::pipeline::Cipher`"),
    ];
    for (edit, expected) in edits {
        let channel = TestChannel::new(lines(move |line, channel| {
            channel.write(line);
            edit(channel);
        }));
        channel.receive("first\nsecond\n");
        assert_eq!(channel.take_output(), b"first\n");
        assert!(channel.output_has_ended());
        let error = channel.control().error().unwrap().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn a_write_by_handle_keeps_its_place_and_dies_with_its_application() {
    let kept = Rc::new(RefCell::new(None));
    let keep = kept.clone();
    let channel = TestChannel::new(lines(move |line, channel| {
        keep.borrow_mut().insert(channel.handle()).write("first").unwrap();
        channel.write(line);
        channel.handle().write("last").unwrap();
        channel.switch::<Lines>(echo());
    }));
    channel.receive("a\nraw");
    assert_eq!(channel.take_output(), b"first\na\nlast\nraw");
    assert_eq!(kept.take().unwrap().write("late"), Err(WriteError::Closed));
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
    assert_eq!(log.take(), "Error(Io(Kind(ConnectionReset))) two:false closed");
}

#[test]
fn closing_sends_everything_and_the_farewell_before_the_end_and_is_signalled_once() {
    let (channel, log, handle) = recorded(Pipeline::new().then(Cipher::default()));
    channel.set_window(Some(0));
    channel.on_loop(|| {
        handle.write("last").unwrap();
        handle.close();
        handle.close();
    });
    channel.receive("IGNORED\n");
    assert!(!channel.output_has_ended());
    channel.set_window(None);
    assert_eq!((channel.take_output(), channel.output_has_ended()), (b"LAST\nBYE".to_vec(), true));
    assert_eq!(log.take(), "", "the channel lingers for the peer's end");
    channel.advance(Limits::default().linger);
    assert_eq!(log.take(), "closed");
    assert!(channel.control().error().is_none());
}

#[test]
fn each_half_of_a_connection_can_end_first() {
    let (channel, log, handle) = recorded(Pipeline::new());
    channel.on_loop(|| handle.close_output());
    channel.receive("heard\n");
    assert_eq!((channel.output_has_ended(), channel.take_output()), (true, Vec::new()));
    channel.end_input();
    assert_eq!(log.take(), "heard EndOfInput closed");

    struct AnswersLate;
    impl Application<Text> for AnswersLate {
        fn read(&mut self, _: &str, _: &mut Channel<'_, Text>) {}
        fn event(&mut self, _: Event, channel: &mut Channel<'_, Text>) {
            channel.set_timer(time::now() + SECOND);
        }
        fn timer(&mut self, channel: &mut Channel<'_, Text>) {
            channel.write("late");
            channel.close_output();
        }
    }
    let channel = TestChannel::new(Pipeline::new().then(Lines::new()).finish(AnswersLate));
    channel.end_input();
    channel.advance(SECOND);
    assert_eq!((channel.take_output(), channel.control().is_closed()), (b"late\n".to_vec(), true));
}

#[test]
fn an_event_fired_from_a_handler_waits_until_that_handler_returns() {
    let log = Log::default();
    struct Fires(Log);
    impl Application<Text> for Fires {
        fn read(&mut self, line: &str, channel: &mut Channel<'_, Text>) {
            channel.fire_event(Event::user(line.to_owned()));
            self.0.add("returned");
        }
        fn event(&mut self, event: Event, _: &mut Channel<'_, Text>) {
            self.0.add(event.as_user::<String>().map_or("complete", String::as_str));
        }
    }
    let channel = TestChannel::new(Pipeline::new().then(Lines::new()).finish(Fires(log.clone())));
    channel.receive("a\nb\n");
    assert_eq!(log.take(), "returned returned complete a b");
}

#[test]
fn state_and_identity_belong_to_one_channel_and_state_is_freed_at_its_close() {
    let (first, second) = (TestChannel::new(shout()), TestChannel::new(shout()));
    assert_ne!(first.control().id(), second.control().id());
    first.control().set_state(1_u8);
    let cyclic = Rc::downgrade(&first.control().set_state(first.control().clone()));
    first.control().set_state(2_u8);
    assert_eq!((first.control().state::<u8>(), second.control().state::<u8>()), (Some(Rc::new(2)), None));
    first.end_input();
    assert!(cyclic.upgrade().is_none());
}

#[test]
fn a_handler_that_panics_in_every_call_is_still_closed() {
    struct Broken;
    impl Application<Stream> for Broken {
        fn read(&mut self, _: Input<'_>, _: &mut Channel<'_, Stream>) {}
        fn event(&mut self, _: Event, _: &mut Channel<'_, Stream>) {
            panic!("as planned");
        }
        fn flush(&mut self, _: &mut Channel<'_, Stream>) {
            panic!("as planned");
        }
        fn closed(&mut self, _: &mut Channel<'_, Stream>) {
            panic!("as planned");
        }
    }
    let channel = TestChannel::new(Pipeline::new().finish(Broken));
    assert!(channel.control().is_closed());
    assert!(matches!(channel.control().error(), Some(Error::Panicked(_))));
}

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
fn an_async_connection_decodes_only_when_asked_so_it_can_edit_between_reads() {
    at_every_split("starttls\nA\nB\n", "ok\nA\nB\n", || {
        Pipeline::new().then(Lines::new()).spawn(async |mut connection| {
            connection.read().await?;
            connection.write("ok").await?;
            connection.flushed().await?;
            connection.insert_first(Cipher::default());
            while let Some(line) = connection.read().await? {
                assert_eq!(line, line.to_lowercase());
                connection.write(line).await?;
            }
            Ok(())
        })
    });
}

#[test]
fn dropping_a_read_loses_nothing_and_a_task_can_hand_its_channel_on() {
    let channel = TestChannel::new(Pipeline::new().then(Lines::new()).spawn(async |mut connection| {
        assert!(time::timeout(SECOND, connection.read()).await.is_err());
        time::sleep(SECOND).await;
        let line = connection.read().await?.unwrap();
        connection.write(line).await?;
        connection.switch::<Lines>(shout());
        Ok(())
    }));
    channel.receive("fir");
    channel.advance(SECOND);
    channel.receive("st\nsecond\n");
    channel.advance(SECOND);
    channel.receive("third\n");
    assert_eq!(channel.take_output(), b"first\nSECOND\nTHIRD\n");
}

#[test]
fn an_async_reader_gets_what_arrived_before_a_reset_and_then_the_error() {
    let log = Log::default();
    let seen = log.clone();
    let channel = TestChannel::new(Pipeline::new().then(Lines::new()).spawn(async move |mut connection| {
        time::sleep(SECOND).await;
        loop {
            seen.add(connection.read().await.inspect_err(|error| seen.add(error))?.unwrap());
        }
    }));
    channel.receive("a\nb\n");
    channel.reset();
    channel.advance(SECOND);
    assert_eq!(log.take(), "a b connection reset");
}

#[test]
fn an_async_write_waits_for_the_backlog_and_a_failed_task_closes_with_its_error() {
    let channel = TestChannel::new(Pipeline::new().spawn(async |connection| {
        time::sleep(SECOND).await;
        connection.write(vec![0; 1 << 20]).await?;
        Err(Error::other("given up"))
    }));
    channel.set_window(Some(0));
    channel.advance(SECOND);
    assert!(channel.control().is_open());
    channel.set_window(None);
    assert_eq!((channel.take_output().len(), channel.output_has_ended()), (1 << 20, true));
    assert_eq!(channel.control().error().unwrap().to_string(), "given up");

    let channel = TestChannel::new(Pipeline::new().spawn(async |_connection| panic!("as planned")));
    assert!(matches!(channel.control().error(), Some(Error::Panicked(_))));
}
