//! Pipes, terminals and watched descriptors.

use std::fs::File;
use std::io::{ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;

use eddyline_driver::*;
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};

use crate::rig::*;

suite!(
    a_pipe_carries_bytes_and_files_and_then_its_end,
    writing_to_a_pipe_with_no_reader_fails,
    a_terminal_gives_every_line_that_was_typed_ahead,
    a_watched_descriptor_is_reported_once_each_time_it_is_awaited,
    a_full_descriptor_is_writable_only_when_it_has_room,
);

fn a_pipe_carries_bytes_and_files_and_then_its_end(mut rig: Rig) {
    let (reader, writer) = std::io::pipe().unwrap();
    let (reader, writer) = (rig.attach(Socket::Os(reader.into())), rig.attach(Socket::Os(writer.into())));
    assert_eq!(rig.driver.local_address(reader).unwrap(), Address::Unnamed);
    let bytes = pattern(1 << 20);
    rig.transfer(writer, reader, &bytes);
    let mut output = Output::default();
    output.file(FileRegion { file: file_with(&bytes), offset: 0, len: bytes.len() as u64 });
    rig.send_output(writer, output);
    rig.expect_delivery(writer, reader, &bytes);
    rig.driver.shutdown(writer);
    rig.until(|rig| rig[writer].ended);
    rig.close(writer);
    rig.until(|rig| rig[reader].ended);
}

fn writing_to_a_pipe_with_no_reader_fails(mut rig: Rig) {
    let (reader, writer) = std::io::pipe().unwrap();
    let writer = rig.attach(Socket::Os(writer.into()));
    rig.send(writer, &pattern(1 << 20));
    rig.settle();
    drop(reader);
    assert_eq!(rig.failure(writer).kind(), ErrorKind::BrokenPipe);
}

fn a_terminal_gives_every_line_that_was_typed_ahead(mut rig: Rig) {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let mut keyboard = File::from(openpt(flags).unwrap());
    unlockpt(&keyboard).unwrap();
    let terminal = rig.attach(Socket::Os(ioctl_tiocgptpeer(&keyboard, flags).unwrap()));
    keyboard.write_all(b"one\ntwo\nthree\n\x04").unwrap();
    rig.until(|rig| rig[terminal].ended);
    assert_eq!(rig[terminal].received, b"one\ntwo\nthree\n");
    rig.send(terminal, b"shown");
    assert_eq!(rig[terminal].sent, 5);
}

fn a_watched_descriptor_is_reported_once_each_time_it_is_awaited(mut rig: Rig) {
    let (mut near, mut far) = UnixStream::pair().unwrap();
    let token = rig.token();
    rig.driver.watch(token, near.try_clone().unwrap().into());
    far.write_all(b"x").unwrap();
    rig.settle();
    assert_eq!(rig[token].ready, []);
    for times in 1..=2 {
        rig.driver.await_ready(token, Interest::Read);
        rig.until(|rig| rig[token].ready.len() == times);
    }
    near.read_exact(&mut [0]).unwrap();
    rig.driver.await_ready(token, Interest::Read);
    rig.driver.rebuild().unwrap();
    rig.settle();
    assert_eq!(rig[token].ready, [Interest::Read; 2]);
    drop(far);
    rig.until(|rig| rig[token].ready.len() == 3);
    rig.close(token);
}

fn a_full_descriptor_is_writable_only_when_it_has_room(mut rig: Rig) {
    let (mut near, mut far) = UnixStream::pair().unwrap();
    near.set_nonblocking(true).unwrap();
    let written: usize = std::iter::from_fn(|| near.write(&[0; 4096]).ok()).sum();
    let token = rig.token();
    rig.driver.watch(token, near.into());
    rig.driver.await_ready(token, Interest::Write);
    rig.settle();
    assert_eq!(rig[token].ready, []);
    far.read_exact(&mut vec![0; written]).unwrap();
    rig.until(|rig| rig[token].ready == [Interest::Write]);
}
