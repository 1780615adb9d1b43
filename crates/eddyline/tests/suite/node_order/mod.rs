//! The order of callbacks, beside Node's. `programs.js` holds each program's twin, and `orders.txt` the order that both
//! must give, or one order for each where they differ.

use std::cell::RefCell;
use std::io::Write;
use std::net::TcpListener;
use std::rc::Rc;
use std::thread;
use std::time::Duration;

use eddyline::channel::Control;
use eddyline::driver::Backend;
use eddyline::event_loop::{immediate, next_tick};
use eddyline::{Client, Error, Pipeline, spawn, time};

use crate::support::event_loop;

const MS: Duration = Duration::from_millis(1);

thread_local! {
    static ORDER: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) };
}

fn note(word: &str) {
    ORDER.with_borrow_mut(|order| order.push(word.to_owned()));
}

fn say(word: &'static str) -> impl FnOnce() {
    move || note(word)
}

/// Notes the next of `run1`, `run2` and so on, and returns its number.
fn note_run() -> usize {
    let number = ORDER.with_borrow(Vec::len) + 1;
    note(&format!("run{number}"));
    number
}

fn on_data(callback: impl Fn(&Control) + 'static) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    thread::spawn(move || listener.accept().unwrap().0.write_all(b"x"));
    let pipeline = Pipeline::new().handle(move |input, channel| {
        input.take_all();
        note("data");
        callback(channel);
    });
    spawn(async move { Client::new().connect(address, pipeline).await.unwrap() });
}

fn check(backend: Backend, name: &str, program: fn()) {
    let event_loop = event_loop(backend);
    event_loop.enter(program);
    event_loop.run().unwrap();
    let expected = include_str!("orders.txt").lines().find_map(|line| {
        let (program, order) = line.split_once(": ")?;
        (program.trim_end_matches(" (eddyline)") == name).then_some(order)
    });
    assert_eq!(Some(ORDER.take().join(" ").as_str()), expected);
}

macro_rules! programs {
    ($(fn $name:ident() $body:block)*) => {
        on_both_drivers! {$(
            fn $name(backend) { check(backend, stringify!($name), || $body) }
        )*}
    };
}

programs! {
    fn tick_before_immediate() {
        immediate(say("immediate"));
        next_tick(say("tick"));
        note("main");
    }

    fn nested_ticks_drain_first() {
        immediate(say("immediate"));
        next_tick(|| {
            note("tick1");
            next_tick(say("nested"));
        });
        next_tick(say("tick2"));
    }

    fn tick_between_timers() {
        time::after(5 * MS, || {
            note("timer1");
            next_tick(say("tick"));
        });
        time::after(5 * MS, say("timer2"));
        thread::sleep(10 * MS);
    }

    fn tick_between_immediates() {
        immediate(|| {
            note("immediate1");
            next_tick(say("tick"));
        });
        immediate(say("immediate2"));
    }

    fn nested_immediate_waits_a_turn() {
        immediate(|| {
            note("first");
            immediate(say("nested"));
            time::after(MS, say("timer"));
            thread::sleep(5 * MS);
        });
        immediate(say("second"));
    }

    fn timers_by_deadline_then_start() {
        let start = time::now();
        for (millis, word) in [(300, "300"), (100, "100a"), (200, "200"), (100, "100b")] {
            time::at(start + millis * MS, say(word));
        }
    }

    fn immediate_beats_timer_after_io() {
        on_data(|_| {
            time::after(Duration::ZERO, say("timer"));
            immediate(say("immediate"));
            next_tick(say("tick"));
            thread::sleep(5 * MS);
        });
    }

    fn immediate_beats_timer_in_timer() {
        time::after(MS, || {
            note("outer");
            time::after(Duration::ZERO, say("inner"));
            immediate(say("immediate"));
        });
    }

    fn cancelled_when_due() {
        let doomed = Rc::new(RefCell::new(None::<(time::Timer, eddyline::event_loop::Immediate)>));
        let (by_timer, by_immediate) = (doomed.clone(), doomed.clone());
        time::after(MS, move || {
            note("timer1");
            by_timer.borrow().as_ref().unwrap().0.cancel();
        });
        immediate(move || {
            note("immediate1");
            by_immediate.borrow().as_ref().unwrap().1.cancel();
        });
        doomed.replace(Some((time::after(MS, say("timer2")), immediate(say("immediate2")))));
        time::after(MS, say("timer3"));
        immediate(say("immediate3"));
        thread::sleep(5 * MS);
    }

    fn interval_cancels_itself() {
        time::every(MS, |timer| _ = note_run() == 3 && timer.cancel());
    }

    fn unreferenced_timer_fires_only_while_alive() {
        time::after(MS, say("unreferenced")).keep_loop_alive(false);
        time::after(600_000 * MS, say("never")).keep_loop_alive(false);
        time::after(20 * MS, say("referenced"));
    }

    fn close_after_immediate() {
        on_data(|channel| {
            channel.on_closed(say("close"));
            channel.abort(Error::Closed);
            immediate(say("immediate"));
        });
    }

    fn task_beside_callbacks() {
        immediate(say("immediate"));
        time::after(MS, say("timer"));
        spawn(async { note("task") });
        next_tick(say("tick"));
        note("main");
        thread::sleep(5 * MS);
    }

    fn sleeper_beside_timer() {
        spawn(async {
            let sleep = time::sleep(5 * MS);
            immediate(|| {
                time::after(5 * MS, say("timer"));
                thread::sleep(10 * MS);
            });
            sleep.await;
            note("sleeper");
        });
    }

    fn zero_delay_after_one() {
        let start = time::now();
        time::at(start + MS, say("one"));
        time::at(start, say("zero"));
    }

    fn missed_intervals() {
        // The third run is due after 600 ms. Node skips one, and so puts its third after 850 ms.
        let start = time::now();
        time::every(200 * MS, move |timer| {
            if note_run() == 3 {
                timer.cancel();
                time::at(start + 790 * MS, say("later"));
            }
        });
        thread::sleep(450 * MS);
    }
}
