//! Steady state allocates nothing, shown by an allocator that counts for each thread.

use std::io::{Read, Write};
use std::sync::mpsc;
use std::time::Duration;

use eddyline::codec::LengthField;
use eddyline::handler::IdleTimeout;
use eddyline::{Pipeline, event_loop};

use crate::counting;
use crate::support::*;

fn frames() -> Pipeline {
    let timed = Pipeline::new().then(IdleTimeout::new(Duration::MAX));
    timed.then(LengthField::u32()).handle(|frame, channel| channel.write(frame))
}

fn async_frames() -> Pipeline {
    Pipeline::new().then(LengthField::u32()).spawn(async |mut connection| {
        while let Some(frame) = connection.read().await? {
            connection.write(frame).await?;
        }
        Ok(())
    })
}

on_both_drivers! {
    fn messages_allocate_nothing_once_the_pools_are_warm(backend) {
        let cases =
            [(echo as fn() -> Pipeline, 124, 1), (frames, 60, 64), (frames, 4096, 4), (frames, 100_000, 1), (async_frames, 60, 64)];
        for (protocol, len, depth) in cases {
            let (report, handles) = mpsc::channel();
            let server = start(server(backend).on_listening(move |_| report.send(event_loop::handle()).unwrap()), protocol);
            let (handle, mut stream) = (handles.recv().unwrap(), server.connect());
            let allocations = || {
                let (report, count) = mpsc::sync_channel(1);
                handle.post(move || report.send(counting::ALLOCATIONS.get()).unwrap()).unwrap();
                count.recv().unwrap()
            };
            let batch = [&(len as u32).to_be_bytes()[..], &pattern(len)].concat().repeat(depth);
            let mut reply = batch.clone();
            // Rounds warm the pools until one allocates nothing; with an allocation per message none ever would.
            let is_clean = (0..20).any(|_| {
                let before = allocations();
                (0..100).for_each(|_| stream.write_all(&batch).and_then(|()| stream.read_exact(&mut reply)).unwrap());
                allocations() == before
            });
            assert!(is_clean && reply == batch, "{depth} frames of {len} bytes");
        }
    }
}
