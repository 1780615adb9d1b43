//! Behaviour that depends on the state of the whole process. Each test runs in a process of its own.
#![expect(unsafe_code, reason = "installs a seccomp filter and raises signals")]

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::net::{TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use eddyline_driver::sys::signal::watch_signal;
use eddyline_driver::sys::{disk, limits, passing, thread};
use eddyline_driver::*;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CapabilitySet, capabilities, sched_getaffinity, set_capabilities};

use crate::rig::*;

/// Runs the calling test again in a child, which then runs `body`.
fn status_in_child(driver_variable: &str, body: impl FnOnce()) -> ExitStatus {
    const PASSED: i32 = 42;
    if std::env::var_os("IN_CHILD").is_some() {
        body();
        std::process::exit(PASSED);
    }
    let mut child = Command::new(std::env::current_exe().unwrap());
    child.args(["--exact", std::thread::current().name().unwrap(), "--nocapture"]);
    let output = child.env("IN_CHILD", "1").env("EDDYLINE_DRIVER", driver_variable).output().unwrap();
    let passed = output.status.code() == Some(PASSED);
    assert!(passed || output.status.signal().is_some(), "{}", String::from_utf8_lossy(&output.stderr));
    if passed { ExitStatus::default() } else { output.status }
}

fn in_child(driver_variable: &str, body: impl FnOnce()) {
    assert_eq!(status_in_child(driver_variable, body), ExitStatus::default());
}

fn in_child_with_uring(driver_variable: &str, body: impl FnOnce()) {
    if kernel_allows_uring() {
        in_child(driver_variable, body);
    }
}

fn open_default() -> std::io::Result<Box<dyn Driver>> {
    open(None, &UringOptions::default())
}

/// Makes one system call fail, as a container's profile does.
fn deny(call: libc::c_long, errno: i32) {
    filter(call, libc::SECCOMP_RET_ERRNO | errno as u32);
}

fn filter(call: libc::c_long, action: u32) {
    let step = |code: u32, jf, k| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut filter = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, 1, call as u32),
        step(libc::BPF_RET | libc::BPF_K, 0, action),
        step(libc::BPF_RET | libc::BPF_K, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    rustix::thread::set_no_new_privs(true).unwrap();
    // SAFETY: the kernel copies the program during the call.
    assert_eq!(unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program) }, 0);
}

fn set_soft_limit(resource: Resource, limit: u64) {
    setrlimit(resource, Rlimit { current: Some(limit), ..getrlimit(resource) }).unwrap();
}

fn raise(signal: i32) {
    // SAFETY: no memory is involved.
    assert_eq!(unsafe { libc::raise(signal) }, 0);
}

static LOG: Mutex<Vec<String>> = Mutex::new(Vec::new());

struct Recorder;

impl tracing::Subscriber for Recorder {
    fn enabled(&self, _: &tracing::Metadata<'_>) -> bool {
        true
    }
    fn event(&self, event: &tracing::Event<'_>) {
        LOG.lock().unwrap().push(format!("{event:?}"));
    }
    fn new_span(&self, _: &tracing::span::Attributes<'_>) -> tracing::Id {
        tracing::Id::from_u64(1)
    }
    fn record(&self, _: &tracing::Id, _: &tracing::span::Record<'_>) {}
    fn record_follows_from(&self, _: &tracing::Id, _: &tracing::Id) {}
    fn enter(&self, _: &tracing::Id) {}
    fn exit(&self, _: &tracing::Id) {}
}

fn expect_fallback(reason: &str) {
    tracing::subscriber::set_global_default(Recorder).unwrap();
    for _ in 0..2 {
        let mut rig = Rig::new(open_default().unwrap());
        assert_eq!(rig.driver.name(), "epoll");
        let (client, server) = rig.pair();
        rig.transfer(client, server, b"works");
    }
    let log = LOG.lock().unwrap();
    assert!(log.len() == 1 && log[0].contains(reason) && log[0].contains("Level(Warn)"), "{log:?}");
    let forced = open(Some(Backend::Uring), &UringOptions::default()).err().unwrap();
    assert!(forced.to_string().contains(reason), "{forced}");
}

#[test]
fn blocked_io_uring_falls_back_and_says_why_once() {
    in_child_with_uring("", || {
        assert_eq!(open_default().unwrap().name(), "uring");
        deny(libc::SYS_io_uring_setup, libc::EPERM);
        expect_fallback("seccomp");
    });
}

#[test]
fn a_ring_that_cannot_be_entered_falls_back() {
    in_child_with_uring("", || {
        deny(libc::SYS_io_uring_enter, libc::ENOSYS);
        expect_fallback("seccomp");
    });
}

#[test]
fn an_old_kernel_falls_back() {
    in_child("", || {
        deny(libc::SYS_io_uring_setup, libc::EINVAL);
        expect_fallback("Linux 6.1");
    });
}

#[test]
fn without_openat2_a_file_still_opens_only_beneath_its_root() {
    in_child("", || {
        let top = tempfile::tempdir().unwrap();
        let root = top.path().join("root");
        std::fs::create_dir_all(root.join("inner")).unwrap();
        std::fs::write(root.join("inner/page"), "page").unwrap();
        std::fs::write(top.path().join("secret"), "secret").unwrap();
        let links = [
            ("relative", "inner/page".into()),
            ("absolute", root.join("inner/page")),
            ("folder", "inner".into()),
            ("out", "../secret".into()),
            ("absolute-out", top.path().join("secret")),
            ("up", "..".into()),
        ];
        links.iter().for_each(|(name, to)| std::os::unix::fs::symlink(to, root.join(name)).unwrap());
        let read = |path: &str| disk::open_beneath(&root, path.as_ref()).and_then(std::io::read_to_string);
        for errno in [None, Some(libc::ENOSYS), Some(libc::EPERM)] {
            if let Some(errno) = errno {
                deny(libc::SYS_openat2, errno);
                let cached = disk::open_beneath_cached(&root, "inner/page".as_ref());
                assert_eq!(cached.unwrap_err().kind(), ErrorKind::WouldBlock);
            }
            for path in ["inner/page", "relative", "absolute", "folder/page", "inner/../relative"] {
                assert_eq!(read(path).unwrap(), "page", "{path}");
            }
            for path in ["out", "absolute-out", "up/secret", "../secret", "missing"] {
                assert_eq!(read(path).unwrap_err().kind(), ErrorKind::NotFound, "{path}");
            }
            assert!(disk::open_beneath(&root, ".".as_ref()).unwrap().metadata().unwrap().is_dir());
        }
    });
}

#[test]
fn a_process_that_pins_nothing_never_sets_its_affinity() {
    in_child("", || {
        filter(libc::SYS_sched_setaffinity, libc::SECCOMP_RET_KILL_PROCESS);
        thread::use_all_cpus();
        assert!(thread::cpus() > 0);
    });
}

fn limit_locked_memory(bytes: u64) {
    let mut sets = capabilities(None).unwrap();
    sets.effective -= CapabilitySet::IPC_LOCK;
    set_capabilities(None, sets).unwrap();
    set_soft_limit(Resource::Memlock, bytes.min(getrlimit(Resource::Memlock).maximum.unwrap_or(bytes)));
}

#[test]
fn a_ring_too_large_for_the_locked_memory_is_shrunk() {
    in_child_with_uring("", || {
        // The queues of this ring alone take a little over 3 MiB.
        limit_locked_memory(3 << 20);
        let options = UringOptions { ring_entries: 32_768, ..Default::default() };
        let mut rig = Rig::new(open(Some(Backend::Uring), &options).unwrap());
        let (client, server) = rig.pair();
        rig.transfer(client, server, b"works");
    });
}

#[test]
fn short_locked_memory_falls_back_and_names_the_limit() {
    in_child_with_uring("", || {
        limit_locked_memory(0);
        if open(Some(Backend::Uring), &UringOptions::default()).is_ok() {
            // Some kernels do not count rings against the limit.
            deny(libc::SYS_io_uring_setup, libc::ENOMEM);
        }
        expect_fallback("RLIMIT_MEMLOCK");
    });
}

#[test]
fn the_variable_chooses_in_any_letter_case_unless_the_program_does() {
    in_child_with_uring("EPoll", || {
        assert_eq!(open_default().unwrap().name(), "epoll");
        assert_eq!(open(Some(Backend::Uring), &UringOptions::default()).unwrap().name(), "uring");
    });
}

#[test]
fn a_driver_forced_by_the_variable_does_not_fall_back() {
    in_child("uring", || {
        deny(libc::SYS_io_uring_setup, libc::EPERM);
        assert_eq!(open_default().err().unwrap().kind(), ErrorKind::PermissionDenied);
    });
}

#[test]
fn an_unknown_driver_is_an_error() {
    in_child("iocp", || {
        let error = open_default().err().unwrap().to_string();
        assert_eq!(error, "EDDYLINE_DRIVER: unknown driver \"iocp\"; use `uring` or `epoll`");
    });
}

#[test]
fn a_listener_out_of_descriptors_stops_without_spinning_and_resumes() {
    in_child("", || {
        set_soft_limit(Resource::Nofile, 64);
        for rig in Rig::real() {
            let mut rig = rig();
            let (listener, address) = rig.listen();
            let _client = TcpStream::connect(address.as_ip().unwrap()).unwrap();
            let hoard: Vec<_> = std::iter::from_fn(|| File::open("/dev/null").ok()).collect();
            assert_eq!(rig.failure(listener).raw_os_error(), Some(libc::EMFILE));
            rig.settle();
            drop(hoard);
            rig.driver.set_reading(listener, true);
            rig.accept(listener);
        }
        assert_eq!(Some(limits::raise_descriptor_limit().unwrap()), getrlimit(Resource::Nofile).current);
        assert!(getrlimit(Resource::Nofile).current > Some(64));
    });
}

fn resident() -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    status.split_once("VmRSS:").unwrap().1.split_whitespace().next().unwrap().parse::<usize>().unwrap() * 1024
}

#[test]
#[cfg(target_env = "gnu")]
fn free_pages_below_blocks_in_use_are_released() {
    in_child("", || {
        // The small blocks stay, so that glibc cannot shrink its heap by itself.
        let (held, _kept): (Vec<_>, Vec<_>) = (0..500).map(|_| (vec![1u8; 64 << 10], vec![1u8; 2000])).unzip();
        drop(held);
        let before = resident();
        sys::release_free_memory();
        assert!(resident() + (16 << 20) < before);
    });
}

#[test]
fn descriptors_and_receive_memory_return_after_a_burst() {
    let descriptors = || std::fs::read_dir("/proc/self/fd").unwrap().count();
    in_child_with_uring("", || {
        let descriptors_before = descriptors();
        let mut rig = Rig::uring();
        let (client, server) = rig.pair();
        let (bytes, resident_before) = (pattern(1 << 20), resident());
        (0..32).for_each(|_| rig.transfer(client, server, &bytes));
        let peak = resident();
        assert!(peak > resident_before + (2 << 20));
        rig.until(|rig| {
            rig.driver.trim();
            !rig.driver.holds_spare_memory()
        });
        pool::trim();
        pool::trim();
        assert!(resident() < resident_before + (peak - resident_before) / 2);
        rig.transfer(client, server, &bytes);
        drop(rig);
        assert_eq!(descriptors(), descriptors_before);
    });
}

#[test]
fn no_descriptor_of_a_driver_is_left_to_a_child() {
    let seen_by_a_child = || Command::new("ls").arg("/proc/self/fd").output().unwrap().stdout;
    in_child("", || {
        let before = seen_by_a_child();
        for rig in Rig::real() {
            let mut rig = rig();
            let _open = (rig.listen(), rig.pair(), watch_signal(libc::SIGUSR1).unwrap(), passing::pair().unwrap());
            rig.driver.rebuild().unwrap();
            assert_eq!(seen_by_a_child(), before);
        }
    });
}

/// The kernel takes a killed process's ring apart some time after it has closed the process's descriptors.
#[test]
fn a_port_is_free_as_soon_as_its_descriptor_is_closed() {
    in_child("", || {
        for rig in Rig::real() {
            let mut rig = rig();
            let (socket, address) = rig.driver.listen(&ip("127.0.0.1:0"), &SocketOptions::default()).unwrap();
            let Socket::Os(fd) = &socket else { panic!("not a real socket") };
            let (number, listener) = (fd.as_raw_fd(), rig.token());
            rig.driver.accept(listener, socket);
            rig.settle();
            // SAFETY: the number stays open for its owner, and now names another file.
            unsafe { libc::dup2(libc::STDERR_FILENO, number) };
            TcpListener::bind(address.as_ip().unwrap()).unwrap();
        }
    });
}

#[test]
fn a_port_can_be_bound_again_in_the_turn_that_it_was_closed() {
    in_child("", || {
        for rig in Rig::real() {
            let (mut rig, options) = (rig(), SocketOptions::default());
            let ((listener, address), udp) = (rig.listen(), rig.token());
            let (mut sockets, udp_address) = rig.driver.bind_datagram(([127, 0, 0, 1], 0).into(), &options, 1).unwrap();
            rig.driver.attach_datagram(udp, sockets.remove(0)).unwrap();
            rig.driver.set_reading(udp, true);
            rig.settle();
            rig.driver.close(listener, Close::Orderly);
            rig.driver.listen(&address, &options).unwrap();
            rig.driver.close(udp, Close::Orderly);
            rig.driver.bind_datagram(udp_address, &options, 1).unwrap();
        }
    });
}

/// Loopback never runs out of room for datagrams, so the kernel is made to say that it has.
#[test]
fn a_send_of_datagrams_that_finds_no_room_is_told_once_when_to_try_again() {
    in_child("", || {
        deny(libc::SYS_sendmmsg, libc::EAGAIN);
        for rig in Rig::real() {
            let mut rig = rig();
            let (socket, _) = rig.driver.connect_datagram(([127, 0, 0, 1], 9).into(), &Default::default()).unwrap();
            let token = rig.token();
            rig.driver.attach_datagram(token, socket).unwrap();
            for round in 1..=3 {
                let error = rig.driver.send_datagrams(token, &[Transmit::default()]).unwrap_err();
                assert_eq!(error.kind(), ErrorKind::WouldBlock);
                rig.settle();
                assert_eq!(rig[token].ready, vec![Interest::Write; round]);
            }
        }
    });
}

#[test]
fn slow_readers_of_files_occupy_no_kernel_threads() {
    let threads = || std::fs::read_dir("/proc/self/task").unwrap().count();
    in_child_with_uring("", || {
        let (file, threads_before, mut rig) = (file_with(&pattern(FLOOD_BYTES)), threads(), Rig::uring());
        let pairs: Vec<_> = (0..4).map(|_| rig.pair_with_std()).collect();
        for &(_, server) in &pairs {
            let mut output = Output::default();
            output.file(FileRegion { file: file.clone(), offset: 0, len: FLOOD_BYTES as u64 });
            rig.send_output(server, output);
        }
        rig.settle();
        assert!(pairs.iter().all(|&(_, server)| (1..FLOOD_BYTES as u64).contains(&rig[server].sent)));
        assert_eq!(threads(), threads_before);
    });
}

#[test]
fn a_signal_ends_a_wait_and_is_neither_an_error_nor_an_empty_wake_up() {
    in_child("", || {
        let _caught = watch_signal(libc::SIGUSR1).unwrap();
        // SAFETY: no memory is involved.
        let waiter = unsafe { libc::pthread_self() };
        for rig in Rig::real() {
            let (mut rig, has_returned) = (rig(), AtomicBool::new(false));
            // A call that has submitted entries reports their number, and not the signal.
            rig.settle();
            std::thread::scope(|scope| {
                scope.spawn(|| {
                    while !has_returned.load(Ordering::SeqCst) {
                        // SAFETY: the waiter outlives this scope.
                        unsafe { libc::pthread_kill(waiter, libc::SIGUSR1) };
                        std::thread::sleep(Duration::from_millis(1));
                    }
                });
                let happened = rig.driver.poll(Some(Duration::from_secs(60)), &mut Vec::new());
                has_returned.store(true, Ordering::SeqCst);
                assert!(happened.unwrap());
            });
        }
    });
}

#[test]
fn a_broken_pipe_does_not_kill_a_host_that_left_the_signal_alone() {
    in_child("", || {
        // SAFETY: the default disposition involves no handler.
        unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
        let mut rig = Rig::epoll();
        let writer = rig.attach(Socket::Os(std::io::pipe().unwrap().1.into()));
        rig.send(writer, b"nobody reads this");
        assert_eq!(rig.failure(writer).kind(), ErrorKind::BrokenPipe);
    });
}

fn expect_delivery(mut socket: UnixStream) {
    socket.read_exact(&mut [0]).unwrap();
}

#[test]
fn every_watcher_hears_a_signal_and_the_default_returns_after_the_last() {
    let status = status_in_child("", || {
        for _ in 0..2 {
            let (first, second) = (watch_signal(libc::SIGTERM).unwrap(), watch_signal(libc::SIGTERM).unwrap());
            raise(libc::SIGTERM);
            expect_delivery(first.1);
            expect_delivery(second.1);
            drop(first.0);
            raise(libc::SIGTERM);
        }
        // A different signal, so that dying too early cannot pass.
        drop(watch_signal(libc::SIGUSR1).unwrap());
        raise(libc::SIGUSR1);
    });
    assert_eq!(status.signal(), Some(libc::SIGUSR1));
}

#[test]
fn a_programs_own_signal_handler_survives_a_watcher() {
    static CALLS: AtomicUsize = AtomicUsize::new(0);
    extern "C" fn count(_: i32) {
        CALLS.fetch_add(1, Ordering::SeqCst);
    }
    in_child("", || {
        // SAFETY: the handler only touches an atomic.
        unsafe { libc::signal(libc::SIGUSR2, count as *const () as libc::sighandler_t) };
        drop(watch_signal(libc::SIGUSR2).unwrap());
        raise(libc::SIGUSR2);
        assert_eq!(CALLS.load(Ordering::SeqCst), 1);
    });
}

/// tokio catches signals through `signal-hook-registry`.
#[test]
fn another_librarys_handler_works_whether_it_comes_before_during_or_after_a_watcher() {
    static CALLS: AtomicUsize = AtomicUsize::new(0);
    // SAFETY: the action only touches an atomic.
    let register =
        |signal| unsafe { signal_hook_registry::register(signal, || _ = CALLS.fetch_add(1, Ordering::SeqCst)) };
    in_child("", || {
        let (before, during, after) = (libc::SIGHUP, libc::SIGUSR1, libc::SIGUSR2);
        register(before).unwrap();
        let watchers = [before, during, after].map(|signal| watch_signal(signal).unwrap());
        register(during).unwrap();
        drop(watchers);
        register(after).unwrap();
        for signal in [before, during, after] {
            raise(signal);
            let (_guard, deliveries) = watch_signal(signal).unwrap();
            raise(signal);
            expect_delivery(deliveries);
            assert_eq!(CALLS.swap(0, Ordering::SeqCst), 2);
        }
    });
}

#[test]
fn signals_that_cannot_be_caught_are_refused() {
    for signal in [libc::SIGKILL, libc::SIGSEGV, 0, -1, 1000] {
        assert_eq!(watch_signal(signal).unwrap_err().kind(), ErrorKind::InvalidInput);
    }
}

#[test]
fn pinning_wraps_round_the_allowed_cpus() {
    let allowed = sched_getaffinity(None).unwrap();
    let cpus: Vec<_> = (0..rustix::thread::CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).collect();
    for index in 0..=cpus.len() {
        thread::pin_thread(index).unwrap();
        let pinned = sched_getaffinity(None).unwrap();
        assert!(pinned.count() == 1 && pinned.is_set(cpus[index % cpus.len()]));
    }
}
