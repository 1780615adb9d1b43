//! File regions on their way to a socket, and the reader behind them.

use std::fs::File;
use std::future::poll_fn;
use std::io::{ErrorKind, Read, Write};
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::task::{Context, Waker};
use std::{io, thread};

use eddyline::driver::Backend;
use eddyline::fs::{self, RegionReader};
use eddyline::handler::{ChunkedWrites, Chunks};
use eddyline::pipeline::FileRegion;
use eddyline::{Bytes, Pipeline, stage};
use futures_lite::future;
use rustix::fs::{Advice, fadvise};

use crate::support::*;

/// Bytes in which a range from the wrong place shows.
fn numbered(len: usize) -> Vec<u8> {
    let mut bytes = pattern(4096).repeat(len.div_ceil(4096));
    for (number, page) in bytes.chunks_mut(4096).enumerate() {
        page[..size_of::<usize>()].copy_from_slice(&number.to_le_bytes());
    }
    bytes.truncate(len);
    bytes
}

fn file_in(directory: impl AsRef<Path>, bytes: &[u8]) -> Arc<File> {
    let mut file = tempfile::tempfile_in(directory).unwrap();
    file.write_all(bytes).unwrap();
    file.sync_all().unwrap();
    Arc::new(file)
}

fn evict(file: &File) {
    fadvise(file, 0, None, Advice::DontNeed).unwrap();
}

fn cold_file(bytes: &[u8]) -> Arc<File> {
    let file = file_in(std::env::temp_dir(), bytes);
    evict(&file);
    file
}

fn region(file: &Arc<File>, offset: usize, len: usize) -> FileRegion {
    FileRegion { file: file.clone(), offset: offset as u64, len: len as u64 }
}

/// Answers any input with the region, and closes.
fn sending(region: FileRegion) -> impl Fn() -> Pipeline + Send + Sync + Clone + 'static {
    move || {
        let region = region.clone();
        Pipeline::new().handle(move |input, channel| {
            input.take_all();
            channel.write(region.clone());
            channel.close();
        })
    }
}

fn download(running: &Running) -> io::Result<Vec<u8>> {
    let (mut client, mut bytes) = (running.connect(), Vec::new());
    client.write_all(b"?")?;
    client.read_to_end(&mut bytes).map(|_| bytes)
}

/// How many bytes the calling thread has had the kernel fetch from a disk.
fn fetched_by_this_thread() -> Option<u64> {
    let counters = std::fs::read_to_string("/proc/thread-self/io").ok()?;
    counters.lines().find_map(|line| line.strip_prefix("read_bytes: ")?.parse().ok())
}

fn file_jobs() -> u64 {
    stage::all().iter().filter(|stats| stats.name == "files").map(|stats| stats.accepted).sum()
}

/// Sends a cold file with read-ahead turned off, so that a probe fetches one page and a blocking call all that it needs.
fn assert_loop_stays_off_the_disk(backend: Backend, write: fn(FileRegion) -> Pipeline) {
    let bytes = numbered(8 << 20);
    let file = cold_file(&bytes);
    fadvise(&file, 0, None, Advice::Random).unwrap();
    let ((report, loops), whole) = (mpsc::channel(), region(&file, 0, bytes.len()));
    let running = start(server(backend), move || {
        report.send((eddyline::event_loop::handle(), fetched_by_this_thread())).unwrap();
        write(whole.clone())
    });
    assert!(download(&running).unwrap() == bytes);
    let ((handle, before), (report, after)) = (loops.recv().unwrap(), mpsc::channel());
    handle.post(move || report.send(fetched_by_this_thread()).unwrap()).unwrap();
    if let (Some(before), Some(after)) = (before, after.recv().unwrap()) {
        assert!(after - before < bytes.len() as u64 / 2, "the loop fetched {} bytes itself", after - before);
    }
}

on_both_drivers! {
    fn a_cold_region_is_fetched_off_the_loop(backend) {
        assert_loop_stays_off_the_disk(backend, |region| sending(region)());
    }

    fn a_cold_region_arrives_whole_in_chunks(backend) {
        let bytes = numbered(1 << 20);
        let part = region(&cold_file(&bytes), 3, bytes.len() - 5);
        let running = start(server(backend), move || {
            let part = part.clone();
            Pipeline::new().then(ChunkedWrites::new()).handle(move |input, channel| {
                input.take_all();
                channel.write(Chunks::file(part.clone()));
                channel.close();
            })
        });
        assert!(download(&running).unwrap() == bytes[3..bytes.len() - 2]);
    }

    fn cold_and_cached_regions_keep_their_order_among_other_writes(backend) {
        let bytes = numbered(3 << 20);
        let (cold, cached) = (cold_file(&bytes), file_in(std::env::temp_dir(), &bytes));
        let ranges = [(5, 1), (0, 0), (2 << 20, 70_000), (1, 1 << 20), (7, (3 << 20) - 7), (4096, 4096)];
        let shared = Bytes::from(pattern(20_000));
        let expected = ranges.map(|(offset, len)| [b"<", &bytes[offset..][..len], &shared, &bytes[offset..][..len], b">"].concat());
        let running = start(server(backend), move || {
            let (cold, cached, shared) = (cold.clone(), cached.clone(), shared.clone());
            Pipeline::new().handle(move |input, channel| {
                for &index in input.take_all() {
                    let (offset, len) = ranges[usize::from(index)];
                    evict(&cold);
                    channel.write("<");
                    channel.write(region(&cold, offset, len));
                    channel.write(shared.clone());
                    channel.write(region(&cached, offset, len));
                    channel.write(">");
                }
            })
        });
        let mut client = running.connect();
        (0..ranges.len() as u8).for_each(|index| client.write_all(&[index]).unwrap());
        let mut received = vec![0; expected.concat().len()];
        client.read_exact(&mut received).unwrap();
        assert!(received == expected.concat());
    }

    fn readers_that_are_slow_absent_or_gone_hold_up_nobody(backend) {
        let bytes = numbered(16 << 20);
        let file = cold_file(&bytes);
        let running = start(server(backend), sending(region(&file, 0, bytes.len())));
        let mut clients = [(); 3].map(|()| running.connect());
        clients.iter_mut().for_each(|client| client.write_all(b"?").unwrap());
        let [mut slow, absent, gone] = clients;
        drop(gone);
        thread::scope(|scope| {
            (0..4).for_each(|_| _ = scope.spawn(|| assert!(download(&running).unwrap() == bytes)));
            for expected in bytes.chunks(500_000) {
                evict(&file);
                let mut piece = vec![0; expected.len()];
                slow.read_exact(&mut piece).unwrap();
                assert!(piece == expected);
            }
        });
        drop((slow, absent));
        wait_until(|| running.connections() == 0);
    }

    fn a_file_that_shrinks_resets_the_connection_after_a_true_prefix(backend) {
        let bytes = numbered(24 << 20);
        for (is_cold, new_len) in [(true, (20 << 20) + 5), (false, 20 << 20), (false, 0)] {
            let file = if is_cold { cold_file(&bytes) } else { file_in(std::env::temp_dir(), &bytes) };
            let running = start(server(backend), sending(region(&file, 0, bytes.len())));
            let (mut client, mut received) = (running.connect(), vec![0]);
            socket2::SockRef::from(&client).set_recv_buffer_size(256 << 10).unwrap();
            client.write_all(b"?").unwrap();
            client.read_exact(&mut received).unwrap();
            file.set_len(new_len).unwrap();
            assert_eq!(client.read_to_end(&mut received).unwrap_err().kind(), ErrorKind::ConnectionReset);
            received.truncate(new_len as usize);
            assert!(bytes.starts_with(&received));
        }
    }

    fn a_file_system_that_keeps_no_pages_is_copied_off_the_loop(backend) {
        let (bytes, file) = (std::fs::read("/proc/version").unwrap(), Arc::new(File::open("/proc/version").unwrap()));
        let (running, before) = (start(server(backend), sending(region(&file, 2, bytes.len() - 2))), file_jobs());
        assert_eq!(download(&running).unwrap(), bytes[2..]);
        assert!(file_jobs() > before);
    }
}

#[test]
fn a_reader_gives_no_more_than_is_wanted_even_if_that_changes_while_it_waits() {
    let bytes = numbered(1 << 20);
    let file = cold_file(&bytes);
    let (mut reader, mut read) = (RegionReader::new(region(&file, 9, bytes.len() - 9)), Vec::new());
    for max_len in [1, 100_000, 0, 4096, usize::MAX].into_iter().cycle() {
        evict(&file);
        _ = reader.poll_read_into(&mut Context::from_waker(Waker::noop()), &mut read, 50_000);
        let before = read.len();
        let appended = future::block_on(poll_fn(|context| reader.poll_read_into(context, &mut read, 9))).unwrap();
        assert!(appended <= 9 && read.len() == before + appended);
        let piece = future::block_on(poll_fn(|context| reader.poll_read(context, max_len))).unwrap();
        assert!(piece.len() <= max_len.min(256 << 10));
        read.extend(piece);
        if reader.remaining() == 0 {
            break;
        }
    }
    assert!(read == bytes[9..]);
}

#[test]
fn a_reader_fails_where_the_file_ends_before_the_region() {
    let mut reader = RegionReader::new(region(&cold_file(b"short"), 1, 100));
    let mut next = || future::block_on(poll_fn(|context| reader.poll_read(context, usize::MAX)));
    assert_eq!(next().unwrap(), "hort");
    assert_eq!(next().unwrap_err().kind(), ErrorKind::UnexpectedEof);
}

#[test]
fn a_region_that_was_just_read_needs_no_stage_on_a_disk_or_in_memory() {
    let bytes = numbered(200_000);
    for file in [cold_file(&bytes), file_in("/dev/shm", &bytes)] {
        // On overlayfs a read counts only until the second is over.
        wait_until(|| {
            assert!(fs::read_region(region(&file, 5, 250_000)).unwrap() == bytes[5..]);
            fs::read_region_cached(region(&file, 70_000, 100_000)).is_ok_and(|read| read == bytes[70_000..170_000])
        });
    }
}
