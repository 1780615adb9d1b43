//! The io_uring plumbing that the load generator and the floor server share.

use io_uring::{IoUring, cqueue, opcode, squeue, types};
use std::alloc::{Layout, alloc_zeroed};
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::Duration;

const BUFFERS: u16 = 2048;
const BUFFER_BYTES: usize = 16 * 1024;
const SEND: u64 = 1 << 32;
const ACCEPT: u64 = 2 << 32;

/// What the kernel finished.
pub enum Event<'a> {
    Accepted(i32),
    Received(i32, &'a [u8]),
    Closed(i32),
}

/// Bytes waiting for one socket; `flight` belongs to the kernel until its send completes.
#[derive(Default)]
struct Outbox {
    waiting: Vec<u8>,
    flight: Vec<u8>,
}

/// Per-socket output, indexed by descriptor.
#[derive(Default)]
pub struct Output {
    boxes: Vec<Outbox>,
    dirty: Vec<i32>,
}

impl Output {
    pub fn write(&mut self, fd: i32, bytes: &[u8]) {
        if self.boxes.len() <= fd as usize {
            self.boxes.resize_with(fd as usize + 1, Outbox::default);
        }
        let outbox = &mut self.boxes[fd as usize];
        if outbox.waiting.is_empty() {
            self.dirty.push(fd);
        }
        outbox.waiting.extend_from_slice(bytes);
    }
}

/// One ring with multishot receives into provided buffers. Lives until the process ends.
pub struct Ring {
    ring: IoUring,
    entries: *mut types::BufRingEntry,
    memory: *mut u8,
    tail: u16,
    done: Vec<cqueue::Entry>,
    pub output: Output,
}

impl Ring {
    pub fn open() -> Ring {
        let ring = IoUring::builder()
            .setup_single_issuer()
            .setup_defer_taskrun()
            .setup_cqsize(32768)
            .build(4096)
            .expect("io_uring is needed");
        // SAFETY: both layouts are non-empty, and neither block is ever freed.
        let (entries, memory) = unsafe {
            let block = |bytes| alloc_zeroed(Layout::from_size_align(bytes, 4096).unwrap());
            let entries = block(16 * BUFFERS as usize);
            ring.submitter().register_buf_ring_with_flags(entries as u64, BUFFERS, 0, 0).unwrap();
            (entries.cast(), block(BUFFER_BYTES * BUFFERS as usize))
        };
        let mut this = Ring { ring, entries, memory, tail: 0, done: vec![], output: Output::default() };
        (0..BUFFERS).for_each(|id| this.provide(id));
        this
    }

    fn provide(&mut self, id: u16) {
        // SAFETY: the slot and the buffer lie inside the blocks allocated in `open`.
        unsafe {
            let entry = &mut *self.entries.add((self.tail % BUFFERS) as usize);
            entry.set_addr(self.memory.add(id as usize * BUFFER_BYTES) as u64);
            entry.set_len(BUFFER_BYTES as u32);
            entry.set_bid(id);
            self.tail = self.tail.wrapping_add(1);
            (*types::BufRingEntry::tail(self.entries).cast::<AtomicU16>()).store(self.tail, Ordering::Release);
        }
    }

    fn push(&mut self, entry: squeue::Entry) {
        // SAFETY: entries point only at an `Outbox::flight`, untouched until its completion.
        while unsafe { self.ring.submission().push(&entry) }.is_err() {
            self.ring.submit().unwrap();
        }
    }

    pub fn accept(&mut self, listener: i32) {
        self.push(opcode::AcceptMulti::new(types::Fd(listener)).build().user_data(ACCEPT | listener as u64));
    }

    pub fn receive(&mut self, fd: i32) {
        self.push(opcode::RecvMulti::new(types::Fd(fd), 0).build().user_data(fd as u64));
    }

    fn flush(&mut self) {
        let mut dirty = std::mem::take(&mut self.output.dirty);
        for fd in dirty.drain(..) {
            let outbox = &mut self.output.boxes[fd as usize];
            if outbox.flight.is_empty() && !outbox.waiting.is_empty() {
                std::mem::swap(&mut outbox.flight, &mut outbox.waiting);
                let send = opcode::Send::new(types::Fd(fd), outbox.flight.as_ptr(), outbox.flight.len() as u32)
                    .flags(libc::MSG_NOSIGNAL | libc::MSG_WAITALL);
                self.push(send.build().user_data(SEND | fd as u64));
            }
        }
        self.output.dirty = dirty;
    }

    /// Sends what is waiting, waits up to `patience` for a completion, and reports each one.
    pub fn turn(&mut self, patience: Duration, mut on: impl FnMut(Event, &mut Output)) {
        self.flush();
        let wait = types::Timespec::from(patience);
        let _ = self.ring.submitter().submit_with_args(1, &types::SubmitArgs::new().timespec(&wait));
        let mut done = std::mem::take(&mut self.done);
        done.extend(self.ring.completion());
        for entry in done.drain(..) {
            let (fd, result, more) = (entry.user_data() as i32, entry.result(), cqueue::more(entry.flags()));
            match entry.user_data() & !0xffff_ffff {
                SEND => {
                    self.output.boxes[fd as usize].flight.clear();
                    self.output.dirty.push(fd);
                }
                ACCEPT => {
                    if result >= 0 {
                        self.receive(result);
                        on(Event::Accepted(result), &mut self.output);
                    }
                    if !more {
                        self.accept(fd);
                    }
                }
                _ if result <= 0 && result != -libc::ENOBUFS => on(Event::Closed(fd), &mut self.output),
                _ => {
                    if let Some(id) = cqueue::buffer_select(entry.flags()) {
                        // SAFETY: the kernel filled `result` bytes of buffer `id` and has released it.
                        let bytes = unsafe {
                            std::slice::from_raw_parts(self.memory.add(id as usize * BUFFER_BYTES), result as usize)
                        };
                        on(Event::Received(fd, bytes), &mut self.output);
                        self.provide(id);
                    }
                    if !more {
                        self.receive(fd);
                    }
                }
            }
        }
        self.done = done;
    }
}
