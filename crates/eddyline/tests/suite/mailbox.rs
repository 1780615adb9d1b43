//! The bounded queue between threads.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Wake, Waker};
use std::thread;

use eddyline::mailbox::{self, SendError};
use futures_lite::future;

use crate::support::*;

#[derive(Default)]
struct Wakes(AtomicUsize);

impl Wake for Wakes {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, Ordering::Relaxed);
    }
}

#[test]
fn a_batch_costs_one_wake_up() {
    let ((sender, receiver), wakes, mut batch) = (mailbox::bounded(100), Arc::<Wakes>::default(), Vec::new());
    receiver.set_waker(&Waker::from(wakes.clone()));
    for round in 1..=2 {
        (0..10).for_each(|number| sender.send(number).unwrap());
        assert!(receiver.try_receive(&mut batch).is_some());
        assert_eq!((wakes.0.load(Ordering::Relaxed), &batch), (round, &Vec::from_iter(0..10)));
    }
    assert!(receiver.try_receive(&mut batch).is_none());
}

#[test]
fn a_batch_counts_against_the_capacity_until_its_receipt_is_released() {
    let ((sender, receiver), mut batch) = (mailbox::bounded::<Vec<u8>>(10), Vec::new());
    sender.send_with(25, |batch| batch.push(1)).unwrap();
    assert_eq!(sender.send(2), Err(SendError::Full));
    let mut receipt = receiver.try_receive(&mut batch).unwrap();
    receipt.release(15);
    assert_eq!((sender.send(3), sender.load()), (Err(SendError::Full), 10));
    sender.force_with(1, |batch| batch.push(4)).unwrap();
    drop(receipt);
    sender.send(5).unwrap();
    receiver.try_receive(&mut batch).unwrap();
    assert_eq!((batch, sender.load()), (vec![4, 5], 0));
}

#[test]
fn a_closed_mailbox_delivers_what_it_accepted_and_a_dropped_receiver_frees_it() {
    let ((sender, receiver), mut batch, item) = (mailbox::bounded(10), Vec::new(), Arc::new(()));
    sender.send(item.clone()).unwrap();
    sender.close();
    assert_eq!(sender.send(item.clone()), Err(SendError::Closed));
    assert!(future::block_on(receiver.receive(&mut batch)).is_some() && batch.pop().is_some());
    assert!(future::block_on(receiver.receive(&mut batch)).is_none());

    sender.force_with(1, |batch| batch.push(item.clone())).unwrap();
    drop(receiver);
    assert_eq!((Arc::strong_count(&item), sender.load()), (1, 0));
    assert_eq!(sender.force_with(1, |batch| batch.push(item.clone())), Err(SendError::Closed));
    assert_eq!(future::block_on(sender.room()), Err(SendError::Closed));
}

on_both_drivers! {
    fn senders_that_wait_for_room_lose_nothing_and_keep_their_order(backend) {
        const EACH: usize = 5000;
        let (sender, receiver) = mailbox::bounded(16);
        for thread in 0..4 {
            let sender = sender.clone();
            thread::spawn(move || {
                for number in 0..EACH {
                    while sender.send((thread, number)).is_err() {
                        future::block_on(sender.room()).unwrap();
                    }
                }
            });
        }
        drop(sender);
        let counts = block_on(backend, async move {
            let (mut batch, mut counts) = (Vec::new(), [0; 4]);
            while let Some(_receipt) = receiver.receive(&mut batch).await {
                assert!(batch.len() <= 16);
                for &(thread, number) in &batch {
                    assert_eq!(std::mem::replace(&mut counts[thread], number + 1), number);
                }
            }
            counts
        });
        assert_eq!(counts, [EACH; 4]);
    }
}
