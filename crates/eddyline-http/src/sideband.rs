//! What a reply tells its exchange while there is no response yet.
//!
//! Middleware wraps replies in its own, so the innermost one leaves its notes here while it is being polled, and the
//! exchange that polls it collects them.

use std::cell::RefCell;
use std::sync::Arc;

use crate::Headers;

thread_local! {
    static NOTES: RefCell<Notes> = const { RefCell::new(Notes { early_hints: Vec::new(), back_end: None }) };
}

#[derive(Default)]
pub(crate) struct Notes {
    /// The fields of each `103 Early Hints` to send.
    pub(crate) early_hints: Vec<Headers<'static>>,
    /// The URL of the back end that the request has been given to.
    pub(crate) back_end: Option<Arc<str>>,
}

pub(crate) fn send_early_hints(fields: Headers<'static>) {
    NOTES.with_borrow_mut(|notes| notes.early_hints.push(fields));
}

pub(crate) fn note_back_end(url: Arc<str>) {
    NOTES.with_borrow_mut(|notes| notes.back_end = Some(url));
}

/// Runs `poll`, and also gives the notes that it left.
#[inline]
pub(crate) fn collect<T>(poll: impl FnOnce() -> T) -> (T, Notes) {
    // A reply that was polled elsewhere may have left notes, which are not about this request.
    NOTES.take();
    (poll(), NOTES.take())
}
