//! Changing a pipeline while bytes are on their way.

use super::*;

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

fn lines(read: impl FnMut(&str, &mut Channel<'_, Text>) + 'static) -> Pipeline {
    Pipeline::new().then(Lines::new()).handle(read)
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
        (|channel| channel.remove::<Lines>(), "Stream` to `eddyline::link::Text`"),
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
