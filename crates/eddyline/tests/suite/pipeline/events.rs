//! Events, state and panics.

use super::*;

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
