//! Histograms of times, beside a plain list of the same times.

use std::time::Duration;

use eddyline::latency::{Histogram, SharedHistogram};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

/// Times from 100 ns to 100 s, spread evenly over the powers of ten.
fn times() -> impl Strategy<Value = Vec<Duration>> {
    let time = (100..=1000u64, 0..9u32).prop_map(|(digits, power)| Duration::from_nanos(digits * 10u64.pow(power)));
    prop::collection::vec(time, 1..200)
}

fn histogram_of(times: &[Duration]) -> Histogram {
    let mut histogram = Histogram::default();
    times.iter().for_each(|&time| histogram.record(time, 1));
    histogram
}

proptest! {
    #![proptest_config(Config { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn counts_are_exact_at_round_bounds_and_quantiles_are_within_a_bucket(mut times in times(), share in 0.01..1.0f64) {
        let histogram = histogram_of(&times);
        prop_assert_eq!((histogram.count(), histogram.sum), (times.len() as u64, times.iter().sum()));
        for bound in [1_000, 2_500_000, 5_000_000_000].map(Duration::from_nanos) {
            prop_assert_eq!(histogram.count_up_to(bound), times.iter().filter(|&&time| time <= bound).count() as u64);
        }
        times.sort();
        let exact = times[(share * times.len() as f64).ceil() as usize - 1];
        let ratio = histogram.quantile(share).unwrap().div_duration_f64(exact);
        prop_assert!((1.0 / 1.29..1.29).contains(&ratio) || exact.as_nanos() == 100, "{ratio}");
    }

    #[test]
    fn since_undoes_add_and_refuses_a_histogram_that_is_not_an_earlier_one(first in times(), second in times()) {
        let (first, second) = (histogram_of(&first), histogram_of(&second));
        let mut both = first.clone();
        both.add(&second);
        prop_assert_eq!(both.since(&first), Some(second));
        prop_assert_eq!(first.since(&both), None);
    }
}

#[test]
fn times_beyond_the_last_bound_are_counted_and_no_times_have_no_quantile() {
    let shared = SharedHistogram::default();
    assert_eq!((shared.read(), shared.read().quantile(0.5)), (Histogram::default(), None));
    shared.record(Duration::from_secs(3600), 2);
    let (read, last_bound) = (shared.read(), Duration::from_secs(100));
    assert_eq!((read.count(), read.count_up_to(last_bound), read.sum.as_secs()), (2, 0, 7200));
    assert_eq!(read.quantile(0.5), Some(last_bound));
}
