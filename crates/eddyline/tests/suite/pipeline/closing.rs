//! Orderly closes, half-closes and lingering.

use super::*;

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
fn a_lingering_channel_discards_only_so_much() {
    let (channel, log, handle) = recorded(Pipeline::new());
    handle.set_limits(Limits { max_linger_bytes: 10, ..Limits::default() });
    channel.on_loop(|| handle.close());
    channel.receive("12345");
    channel.receive("67890");
    assert_eq!(log.take(), "");
    channel.receive("!");
    assert_eq!(log.take(), "closed");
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
