//! Async connections over a pipeline.

use super::*;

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
