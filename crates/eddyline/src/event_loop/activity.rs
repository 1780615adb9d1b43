//! Publishes the name of the code that a loop is running, so that a watchdog can say what blocks it.

use std::any::type_name;

use eddyline_driver::{Label, Name};

/// Runs `work` under the name of the type `T`, for a handler that dispatches to others and wants them to be blamed.
#[inline(always)]
pub fn running<T: ?Sized, R>(work: impl FnOnce() -> R) -> R {
    struct Restore(Option<Name>);
    impl Drop for Restore {
        #[inline(always)]
        fn drop(&mut self) {
            Label::set_own(self.0);
        }
    }
    let _restore = Restore(Label::own());
    now_running::<T>();
    work()
}

/// Changes the name to that of `T`, within a call to [`running`], which restores the outer name at its end. Unlike that
/// call this does not read the former name, which makes it cheap enough for each hop of each message.
#[inline(always)]
pub(crate) fn now_running<T: ?Sized>() {
    Label::set_own(Some(type_name::<T>));
}

/// `callback`, run under its own name.
#[inline]
pub(crate) fn named<F: FnOnce()>(callback: F) -> impl FnOnce() {
    || running::<F, _>(callback)
}
