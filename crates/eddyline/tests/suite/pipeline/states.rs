//! A walk through the states of a channel's two directions.

use std::collections::BTreeSet;

use eddyline::channel::{InputState, OutputState};

use super::*;

/// An application or a handler that finishes its output only once the shared count has reached its own, so a test can
/// stop the channel in every state.
struct Slow(Rc<RefCell<u8>>, u8);

impl Slow {
    fn finish(&self) -> Poll<()> {
        if *self.0.borrow() >= self.1 { Poll::Ready(()) } else { Poll::Pending }
    }
}

impl Application<Stream> for Slow {
    fn opened(&mut self, channel: &mut Channel<'_, Stream>) {
        channel.write("unsent");
    }

    fn read(&mut self, _: Input<'_>, _: &mut Channel<'_, Stream>) {}

    fn event(&mut self, event: Event, channel: &mut Channel<'_, Stream>) {
        if !matches!(event, Event::EndOfInput) {
            channel.pass(event);
        }
    }

    fn close(&mut self, _: &mut Channel<'_, Stream>) -> Poll<()> {
        self.finish()
    }
}

impl Handler<Stream> for Slow {
    type Above = Stream;

    fn read(&mut self, input: Input<'_>, context: &mut Context<'_, Stream, Self>) {
        context.fire(self, input);
    }

    fn write(&mut self, payload: Payload<'_>, below: &mut dyn Sink<Stream>) {
        below.write(payload);
    }

    fn close(&mut self, _: &mut Context<'_, Stream, Self>) -> Poll<()> {
        self.finish()
    }
}

#[derive(Clone, Copy, Debug)]
enum Step {
    /// A shutdown, in the middle of a message.
    Shutdown,
    /// A shutdown, between messages.
    QuietShutdown,
    CloseOutput,
    Close,
    Fail,
    Abort,
    /// The application, and then the handler, finishes its output.
    Finish,
    PeerReads,
}

const STEPS: [Step; 8] = {
    use Step::*;
    [Shutdown, QuietShutdown, CloseOutput, Close, Fail, Abort, Finish, PeerReads]
};

type States = (InputState, OutputState);

/// The states before the last of `steps`, at once after it, and when the loop has done all that it can.
fn walk(steps: &[Step]) -> [States; 3] {
    let finished = Rc::new(RefCell::new(0));
    let channel = TestChannel::new(Pipeline::new().then(Slow(finished.clone(), 2)).finish(Slow(finished.clone(), 1)));
    let control = channel.control();
    let states = || (control.input_state(), control.output_state());
    channel.set_window(Some(0));
    channel.on_loop(|| control.switch_application(Pipeline::new().finish(Slow(finished.clone(), 1))));
    let mut seen = [states(); 3];
    for step in steps {
        seen[0] = states();
        match step {
            Step::Shutdown => {
                channel.receive("half");
                control.fire_event(Event::Shutdown);
            }
            Step::QuietShutdown => control.fire_event(Event::Shutdown),
            Step::CloseOutput => control.close_output(),
            Step::Close => control.close(),
            Step::Fail => control.fail(Error::Stopped),
            Step::Abort => control.abort(Error::Stopped),
            Step::Finish => *finished.borrow_mut() += 1,
            Step::PeerReads => channel.set_window(None),
        }
        seen[1] = states();
        channel.on_loop(|| control.wake());
        seen[2] = states();

        assert_eq!(control.is_open(), seen[2].1 == OutputState::Open);
        assert_eq!(control.is_closing(), seen[2].0 >= InputState::Closing);
        assert_eq!(control.is_closed(), seen[2].0 == InputState::Closed);
    }
    seen
}

/// What the manual says that a call does at once, or `None` for a step that takes a turn of the loop.
fn promised((input, output): States, step: Step) -> Option<States> {
    let ending = output.max(OutputState::Ending);
    let aborted = if output == OutputState::Finished { output } else { OutputState::Aborted };
    match step {
        Step::CloseOutput => Some((input, ending)),
        Step::Close => Some((input.max(InputState::Closing), ending)),
        Step::Fail => Some((input.max(InputState::Failed), ending)),
        Step::Abort => Some((input.max(InputState::Aborted), aborted)),
        _ => None,
    }
}

#[test]
fn every_step_from_every_reachable_state_moves_as_the_table_says() {
    let (mut paths, mut visited, mut all) = (vec![Vec::new()], BTreeSet::new(), BTreeSet::new());
    while let Some(path) = paths.pop() {
        for step in STEPS {
            let path = [&path[..], &[step]].concat();
            let [before, at_once, settled] = walk(&path);
            assert_eq!(at_once, promised(before, step).unwrap_or(at_once), "{path:?}");
            assert!(before.0 <= settled.0 && before.1 <= settled.1, "{path:?} went back");
            assert!(before.1 != OutputState::Finished || settled.1 == before.1, "{path:?}");
            assert!(settled.0 < InputState::Closing || settled.1 > OutputState::Open, "{path:?}");
            assert!(settled.0 != InputState::Aborted, "{path:?} did not close after an abort");
            assert!(settled.0 != InputState::Closed || settled.1 >= OutputState::Finished, "{path:?}");
            all.extend([at_once, settled]);
            if visited.insert(settled) {
                paths.push(path);
            }
        }
    }
    let (inputs, outputs): (BTreeSet<_>, BTreeSet<_>) = all.into_iter().unzip();
    assert_eq!((inputs.len(), outputs.len()), (7, 6), "reached only {inputs:?} and {outputs:?}");
}

#[test]
fn a_handler_that_drops_its_pause_on_a_disconnection_gets_what_had_arrived() {
    struct Patient(Log, Option<eddyline::channel::Pause>);
    impl Application<Text> for Patient {
        fn opened(&mut self, channel: &mut Channel<'_, Text>) {
            self.1 = Some(channel.pause());
        }

        fn read(&mut self, line: &str, _: &mut Channel<'_, Text>) {
            self.0.add(line);
        }

        fn event(&mut self, event: Event, _: &mut Channel<'_, Text>) {
            match event {
                Event::Disconnected(_) => self.1 = None,
                Event::Error(_) => self.0.add("error"),
                _ => {}
            }
        }
    }

    let log = Log::default();
    let channel = TestChannel::new(Pipeline::new().then(Lines::new()).finish(Patient(log.clone(), None)));
    channel.receive("one\ntwo\n");
    channel.reset();
    assert_eq!((log.take().as_str(), channel.control().is_closed()), ("one two error", true));
}

#[test]
fn asking_whether_the_output_has_ended_runs_the_loop() {
    let channel = TestChannel::new(echo());
    channel.control().close();
    assert!(channel.output_has_ended());
}
