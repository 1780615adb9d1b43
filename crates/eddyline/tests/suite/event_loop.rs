//! The loop itself: phases, tasks, posting and run modes.

use std::rc::Rc;
use std::sync::{Arc, mpsc};
use std::task::Poll;
use std::thread;
use std::time::Duration;

use eddyline::event_loop::{self, LoopOptions, Phase, PostError, Spinning};
use eddyline::group::{Chooser, Group, GroupOptions};
use eddyline::signal::{self, Signal, Signals};
use eddyline::task::{self, JoinError};
use eddyline::{EventLoop, spawn, time};

use crate::support::*;

on_both_drivers! {
    fn a_turn_runs_its_phases_in_order_with_ticks_after_every_callback(backend) {
        let (event_loop, log) = (event_loop(backend), Log::default());
        event_loop.enter(|| {
            for phase in [Phase::Close, Phase::Check, Phase::Prepare, Phase::Idle] {
                let note = log.later(format!("{phase:?}"));
                event_loop::hook(phase, move |hook| (note(), hook.cancel()).0);
            }
            event_loop::at_close(log.later("closed"));
            event_loop::immediate(log.later("immediate"));
            assert!(event_loop::immediate(log.later("cancelled")).cancel());
            let (task, tick) = (log.later("task"), log.later("tick"));
            spawn(async move { (event_loop::next_tick(tick), task()) });
            time::at(time::now() - Duration::from_secs(1), log.later("timer"));
        });
        assert!(!event_loop.run_nowait().unwrap());
        assert_eq!(log.take(), "timer Idle Prepare task tick immediate Check closed Close");
    }

    fn output_from_any_phase_leaves_before_the_loop_sleeps(backend) {
        for phase in [Phase::Idle, Phase::Prepare, Phase::Check, Phase::Close] {
            let server = start(server(backend), move || {
                eddyline::Pipeline::new().then(eddyline::codec::Lines::new()).handle(move |_, channel| {
                    let handle = channel.handle();
                    event_loop::hook(phase, move |hook| (handle.write("late").unwrap(), hook.cancel()).1);
                })
            });
            assert_eq!(ask(&mut server.connect(), "now"), "late", "{phase:?}");
        }
    }

    fn run_once_waits_for_one_event_and_run_nowait_for_none(backend) {
        let (event_loop, log) = (event_loop(backend), Log::default());
        let distant = event_loop.enter(|| time::after(PATIENCE, log.later("distant")));
        assert!(event_loop.run_nowait().unwrap());
        distant.cancel();
        event_loop.enter(|| time::after(Duration::from_millis(5), log.later("soon")));
        while event_loop.run_once().unwrap() {}
        assert_eq!(log.take(), "soon");
        assert!(event_loop.handle().stats().turns < 10);
    }

    fn posts_from_many_threads_all_run_in_each_threads_order_on_the_loop(backend) {
        let group = Group::with_options(1, GroupOptions { loops: options(backend), ..GroupOptions::default() });
        let (handle, (report, ran)) = (group.get(0).unwrap(), mpsc::channel());
        assert!(!handle.in_loop());
        thread::scope(|scope| for poster in 0..4 {
            let (handle, report) = (&handle, report.clone());
            scope.spawn(move || for number in 0..5000 {
                let (report, home) = (report.clone(), handle.clone());
                handle.post(move || report.send((poster, number, home.in_loop())).unwrap()).unwrap();
            });
        });
        let mut next = [0; 4];
        for (poster, number, in_loop) in ran.iter().take(20_000) {
            assert_eq!((number, in_loop), (next[poster], true));
            next[poster] += 1;
        }
    }

    fn a_post_as_the_loop_falls_asleep_is_never_missed(backend) {
        let group = Group::with_options(1, GroupOptions { loops: options(backend), ..GroupOptions::default() });
        let (handle, (report, ran)) = (group.get(0).unwrap(), mpsc::channel());
        for _ in 0..2000 {
            let report = report.clone();
            handle.post(move || report.send(()).unwrap()).unwrap();
            ran.recv_timeout(PATIENCE).unwrap();
        }
    }

    fn a_full_or_stopped_loop_refuses_posts_and_runs_those_that_it_accepted(backend) {
        let event_loop = EventLoop::with_options(&LoopOptions { max_posted_tasks: 2, ..options(backend) }).unwrap();
        let (handle, (report, ran)) = (event_loop.handle(), mpsc::channel());
        let note = |name| {
            let report = report.clone();
            move || report.send(name).unwrap()
        };
        assert_eq!((handle.post_tail(note("tail")), handle.post(note("first"))), (Ok(()), Ok(())));
        assert_eq!(handle.post(note("refused")), Err(PostError::Full(2)));
        event_loop.run().unwrap();
        handle.post(note("at the end")).unwrap();
        drop(event_loop);
        assert_eq!(handle.post(note("late")), Err(PostError::Stopped));
        assert_eq!(ran.try_iter().collect::<Vec<_>>(), ["first", "tail", "at the end"]);
    }

    fn endless_tasks_do_not_starve_io_at_any_ratio(backend) {
        fn post_again() {
            _ = event_loop::handle().post(post_again);
        }
        for io_ratio in [1, 50, 100] {
            let server = server(backend).loop_options(LoopOptions { io_ratio, ..options(backend) }).on_listening(|_| {
                post_again();
                spawn(async { loop { task::yield_now().await } });
            });
            assert_eq!(ask(&mut start(server, shout).connect(), "hi"), "HI");
        }
    }

    fn only_a_ratio_of_100_runs_every_waiting_task_in_one_turn(backend) {
        let tasks_in_one_turn = |io_ratio| {
            let event_loop = EventLoop::with_options(&LoopOptions { io_ratio, ..options(backend) }).unwrap();
            (0..200).for_each(|_| event_loop.handle().post(|| thread::sleep(Duration::from_micros(20))).unwrap());
            event_loop.run_nowait().unwrap();
            event_loop.handle().stats().tasks
        };
        assert_eq!((tasks_in_one_turn(50), tasks_in_one_turn(100)), (64, 200));
        let error = EventLoop::with_options(&LoopOptions { io_ratio: 0, ..options(backend) }).unwrap_err();
        assert_eq!(error.to_string(), "`io_ratio` is 0, but must be from 1 to 100");
    }

    fn a_spinning_strategy_never_sleeps_and_is_not_taken_for_a_fault(backend) {
        let options = LoopOptions { select_strategy: Arc::new(Spinning(PATIENCE)), ..options(backend) };
        let event_loop = EventLoop::with_options(&options).unwrap();
        let _alive = event_loop.enter(event_loop::keep_alive);
        (0..1000).for_each(|_| assert!(event_loop.run_once().unwrap()));
        assert_eq!(event_loop.handle().stats().rebuilds, 0);
    }

    fn tasks_can_be_joined_aborted_and_woken_from_other_threads(backend) {
        block_on(backend, async {
            let not_send = Rc::new(7);
            assert_eq!(spawn(async move { *not_send }).await, Ok(7));
            assert_eq!(spawn(async { panic!("as planned") }).await, Err::<(), _>(JoinError::Panicked("as planned".into())));

            let (held, is_held) = async_channel::bounded::<()>(1);
            let stuck = spawn(async move { (std::future::pending::<()>().await, held) });
            task::yield_now().await;
            stuck.abort();
            assert!(is_held.recv().await.is_err());

            let (sender, numbers) = async_channel::bounded(1);
            thread::spawn(move || (0..1000).for_each(|number| sender.send_blocking(number).unwrap()));
            for number in 0..1000 {
                assert_eq!(numbers.recv().await, Ok(number));
            }
        });
    }

    fn dropping_a_loop_frees_its_tasks_and_timers_and_a_late_waker_is_harmless(backend) {
        let (event_loop, witness, (report, wakers)) = (event_loop(backend), Rc::new(()), mpsc::channel());
        let (in_task, in_timer) = (witness.clone(), witness.clone());
        let task = event_loop.enter(|| {
            time::after(PATIENCE, move || drop(in_timer));
            spawn(std::future::poll_fn(move |context| {
                let _held = &in_task;
                report.send(context.waker().clone()).unwrap();
                Poll::<()>::Pending
            }))
        });
        event_loop.run_nowait().unwrap();
        drop(event_loop);
        assert_eq!(Rc::strong_count(&witness), 1);
        thread::spawn(move || wakers.recv().unwrap().wake()).join().unwrap();
        assert_eq!(futures_lite::future::block_on(task), Err(JoinError::Cancelled));
    }

    fn every_watcher_of_a_signal_hears_it(backend) {
        // A signal that does nothing by default, since the other tests share this process.
        let resized = Signal(rustix::process::Signal::WINCH.as_raw());
        block_on(backend, async move {
            let (report, heard) = async_channel::unbounded();
            let _watcher = signal::watch(resized, move || _ = report.try_send(())).unwrap();
            let mut signals = Signals::new(&[resized]).unwrap();
            rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::WINCH).unwrap();
            assert_eq!((signals.next().await, heard.recv().await), (resized, Ok(())));
            assert!(signal::watch(Signal::KILL, || {}).is_err());
        });
    }

    fn a_group_follows_the_users_chooser_pins_its_threads_and_stops_when_dropped(backend) {
        #[derive(Debug)]
        struct Last;
        impl Chooser for Last {
            fn choose(&self, group: &Group) -> usize {
                group.size() - 1
            }
        }
        let options = GroupOptions { name: "own".into(), pin_to_cpus: true, chooser: Arc::new(Last), loops: options(backend) };
        let (group, (report, facts)) = (Group::with_options(3, options), mpsc::channel());
        let handle = group.choose().unwrap();
        let cpus = || rustix::thread::sched_getaffinity(None).unwrap().count();
        handle.post(move || report.send((thread::current().name().unwrap().to_owned(), cpus())).unwrap()).unwrap();
        assert_eq!((facts.recv().unwrap(), group.started().count()), (("own-2".to_owned(), 1), 1));
        let (report, calls) = mpsc::channel();
        handle.post(move || report.send(eddyline::stage::service("unpinned").closures().run(cpus)).unwrap()).unwrap();
        assert_eq!(calls.recv().unwrap().wait(), Ok(cpus()), "a stage's thread must not inherit the pinning");
        drop(group);
        assert!(handle.is_stopped());
    }

    fn a_loop_counts_its_channels_and_bytes(backend) {
        let (report, handles) = mpsc::channel();
        let server = start(server(backend).on_listening(move |_| report.send(event_loop::handle()).unwrap()), shout);
        let (handle, mut stream) = (handles.recv().unwrap(), server.connect());
        assert_eq!(ask(&mut stream, "four\r"), "FOUR");
        assert_eq!((handle.stats().open_channels(), handle.driver_name()), (1, backend.to_string().as_str()));
        drop(stream);
        wait_until(|| handle.stats().open_channels() == 0);
        assert_eq!((handle.stats().bytes_received, handle.stats().bytes_sent), (6, 5));
    }
}
