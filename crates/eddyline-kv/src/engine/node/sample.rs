//! Figures that cost much to read, and so are read at most once a tick.

use std::cell::Cell;
use std::time::Duration;

use super::TICK;

/// The last reading of a figure, with its time.
#[derive(Default)]
pub(in crate::engine) struct Sample<T: Copy>(Cell<Option<(Duration, T)>>);

impl<T: Copy> Sample<T> {
    /// The last reading, or a new one from `read` if that is a tick old.
    pub(in crate::engine) fn get(&self, now: Duration, read: impl FnOnce() -> T) -> T {
        let recent = self.0.get().filter(|(read_at, _)| now.abs_diff(*read_at) < TICK);
        let (read_at, figure) = recent.unwrap_or_else(|| (now, read()));
        self.0.set(Some((read_at, figure)));
        figure
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_figure_is_read_again_after_a_tick_and_when_the_clock_steps_back() {
        let sample = Sample::<u64>::default();
        let figures = [1000, 1099, 1100, 1150, 500].map(|ms| sample.get(Duration::from_millis(ms), || ms));
        assert_eq!(figures, [1000, 1000, 1100, 1100, 500]);
    }
}
