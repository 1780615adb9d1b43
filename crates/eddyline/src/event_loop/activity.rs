//! Publishes the name of the code that a loop is running, so that a watchdog can say what blocks it.

use std::any::type_name;
use std::sync::Arc;

use eddyline_driver::{Label, Name};

thread_local! {
    static RUNNING: Arc<Label> = Arc::default();
}

/// Runs `work` under the name of the type `T`, for a handler that dispatches to others and wants them to be blamed.
#[inline(always)]
pub fn running<T: ?Sized, R>(work: impl FnOnce() -> R) -> R {
    struct Restore(Option<Name>);
    impl Drop for Restore {
        #[inline(always)]
        fn drop(&mut self) {
            _ = RUNNING.try_with(|label| label.set(self.0));
        }
    }
    let swap = |label: &Arc<Label>| {
        let outer = label.get();
        label.set(Some(type_name::<T>));
        outer
    };
    let _restore = Restore(RUNNING.try_with(swap).ok().flatten());
    work()
}

/// `callback`, run under its own name.
#[inline]
pub(crate) fn named<F: FnOnce()>(callback: F) -> impl FnOnce() {
    || running::<F, _>(callback)
}

pub(super) fn this_threads_label() -> Arc<Label> {
    RUNNING.with(Arc::clone)
}
