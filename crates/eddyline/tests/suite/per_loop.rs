//! Loop-local state.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::{LazyLock, mpsc};
use std::thread::{self, ThreadId};

use eddyline::event_loop::PerLoop;
use eddyline::{spawn, time};

use crate::support::*;

/// Tells on which thread it is dropped, and uses its loop meanwhile.
struct Farewell(mpsc::Sender<ThreadId>);

impl Drop for Farewell {
    fn drop(&mut self) {
        time::now();
        self.0.send(thread::current().id()).unwrap();
    }
}

fn farewells() -> (PerLoop<Farewell>, mpsc::Receiver<ThreadId>) {
    let (sender, drops) = mpsc::channel();
    (PerLoop::new(move || Farewell(sender.clone())), drops)
}

#[test]
fn there_is_no_value_outside_a_loop() {
    assert!(PerLoop::new(|| 1).try_get().is_none());
}

on_both_drivers! {
    fn two_loops_on_one_thread_have_a_value_each(backend) {
        let (count, loops) = (PerLoop::<Cell<u32>>::default(), [event_loop(backend), event_loop(backend)]);
        let bump = || count.get().replace(count.get().get() + 1);
        assert_eq!([0, 0, 1, 0, 1].map(|index| loops[index].enter(bump)), [0, 1, 0, 2, 1]);
    }

    fn a_value_is_dropped_with_its_loop_after_the_tasks_that_use_it(backend) {
        struct User(PerLoop<Farewell>, Rc<mpsc::Receiver<ThreadId>>);
        impl Drop for User {
            fn drop(&mut self) {
                self.0.get();
                assert!(self.1.try_recv().is_err());
            }
        }

        let ((key, drops), event_loop) = (farewells(), event_loop(backend));
        let drops = Rc::new(drops);
        let (user, handle) = (User(key.clone(), drops.clone()), event_loop.handle());
        event_loop.enter(|| (key.get(), spawn(async move { std::future::pending::<()>().await; drop(user) })));
        drop(event_loop);
        assert_eq!((drops.try_iter().count(), handle.stats().panics), (1, 0));
    }

    fn dropping_the_key_anywhere_drops_the_value_on_its_loop(backend) {
        let ((key, drops), event_loop) = (farewells(), event_loop(backend));
        event_loop.enter(|| drop(key.get()));
        thread::spawn(|| drop(key)).join().unwrap();
        assert!(drops.try_recv().is_err());
        event_loop.run().unwrap();
        assert_eq!(drops.try_recv(), Ok(thread::current().id()));
    }

    fn a_new_key_never_sees_the_value_of_a_dropped_one(backend) {
        let event_loop = event_loop(backend);
        for number in 0..100 {
            let key = PerLoop::new(move || Cell::new(number));
            assert_eq!(event_loop.enter(|| key.get().replace(-1)), number);
            if number % 3 == 0 {
                event_loop.run_nowait().unwrap();
                assert_eq!(event_loop.enter(|| key.get().get()), -1);
            }
        }
    }

    fn values_that_use_each_other_as_they_are_dropped_do_not_keep_the_loop_from_ending(backend) {
        struct First;
        impl Drop for First {
            fn drop(&mut self) {
                assert_eq!(*SECOND.get(), 2);
            }
        }
        static FIRST: LazyLock<PerLoop<First>> = LazyLock::new(|| PerLoop::new(|| First));
        static SECOND: LazyLock<PerLoop<u32>> = LazyLock::new(|| PerLoop::new(|| 2));

        let event_loop = event_loop(backend);
        let handle = event_loop.handle();
        event_loop.enter(|| drop((FIRST.get(), SECOND.get())));
        drop(event_loop);
        assert_eq!(handle.stats().panics, 0);
    }
}
