//! A feed is a source of output that is encoded already, such as a group's broadcasts. A channel takes what its feeds
//! have ready before each write of its own, which keeps the two in order.

use std::cell::RefCell;
use std::rc::Rc;

use bytes::Bytes;

/// Whole messages, as the channel's codecs would have encoded them.
pub(crate) trait Feed {
    /// Whether the feed will ask for a flush shortly, and would rather be drained then.
    fn can_wait(&self) -> bool;

    /// Gives `write` all that is ready. Returns whether there may be more later.
    fn drain(&self, write: &mut dyn FnMut(Bytes)) -> bool;
}

/// A channel's feeds, oldest first.
#[derive(Clone, Default)]
pub(crate) struct Feeds(Rc<RefCell<Vec<Box<dyn Feed>>>>);

impl Feeds {
    pub(crate) fn add(&self, feed: Box<dyn Feed>) {
        self.0.borrow_mut().push(feed);
    }

    /// Drains the feeds, and drops those that have ended. It is urgent if something has to follow what they hold.
    pub(crate) fn drain(&self, is_urgent: bool, write: &mut dyn FnMut(Bytes)) {
        // Taken out, because a handler that is written to may itself use a handle to this channel.
        let mut feeds = self.0.take();
        feeds.retain(|feed| (!is_urgent && feed.can_wait()) || feed.drain(write));
        feeds.append(&mut self.0.borrow_mut());
        self.0.replace(feeds);
    }

    pub(crate) fn clear(&self) {
        drop(self.0.take());
    }
}
