//! Round robin: the primary hands each connection to the worker that has been free longest.
//!
//! A worker is free again when it has acknowledged its last connection. Until then the primary keeps the socket, so a
//! worker that dies or leaves at that moment loses nothing.

use std::os::fd::OwnedFd;
use std::rc::{Rc, Weak};

use async_channel::{Receiver, Sender};

use super::accept::{REST, accept};
use super::member::Member;
use super::message::Message;
use crate::watch::Watch;
use crate::{task, time};

#[derive(Clone)]
pub(super) struct Dealer {
    /// Holds each worker at most once, and does not keep one that has exited.
    free: (Sender<Weak<Member>>, Receiver<Weak<Member>>),
}

impl Dealer {
    pub(super) fn new() -> Self {
        Self { free: async_channel::unbounded() }
    }

    pub(super) fn add(&self, member: &Rc<Member>) {
        _ = self.free.0.try_send(Rc::downgrade(member));
    }

    async fn next_free(&self) -> Rc<Member> {
        loop {
            if let Some(member) = self.free.1.recv().await.ok().and_then(|member| member.upgrade()) {
                return member;
            }
        }
    }

    /// Deals the connections of one listener, for as long as it is polled.
    pub(super) async fn deal(self, index: usize, listener: Watch<Rc<OwnedFd>>) {
        loop {
            let connection = Message::Connection(index, Rc::new(accept(&listener).await));
            task::spawn(self.clone().hand_over(connection, self.next_free().await));
        }
    }

    async fn hand_over(self, connection: Message, mut member: Rc<Member>) {
        loop {
            match member.offer(&connection).await {
                Ok(true) => return self.add(&member),
                Ok(false) => {
                    let dealer = self.clone();
                    time::after(REST, move || dealer.add(&member));
                }
                Err(_gone) => drop(member),
            }
            member = self.next_free().await;
        }
    }
}
