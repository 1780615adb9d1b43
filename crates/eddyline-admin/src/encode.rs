//! Writes tables of figures as Prometheus metrics.

use std::fmt;
use std::time::Duration;

use eddyline::latency::Histogram;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType::{self, Counter};
use prometheus_client::registry::Registry;

const LAST_BOUND: Duration = Duration::from_secs(100);

/// A metric: its name after the prefix, its type, its help text, and how to read it from a `T`.
pub(crate) type Row<T> = (&'static str, MetricType, &'static str, fn(&T) -> f64);

/// A thing to measure, with its labels.
pub(crate) type Labelled<T> = (Vec<(&'static str, String)>, T);

/// All the metrics of `registry`, in the OpenMetrics format.
pub(crate) fn text(registry: &Registry) -> Result<String, fmt::Error> {
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, registry)?;
    Ok(text)
}

/// Encodes a table of counters and gauges, with a series for each of `items`.
pub(crate) fn encode_table<T>(
    encoder: &mut DescriptorEncoder<'_>,
    prefix: &str,
    rows: &[Row<T>],
    items: &[Labelled<T>],
) -> fmt::Result {
    for &(name, kind, help, read) in rows.iter().filter(|_| !items.is_empty()) {
        let name = format!("{prefix}_{name}");
        let mut metric = encoder.encode_descriptor(&name, help, None, kind)?;
        for (labels, item) in items {
            let mut series = metric.encode_family(labels)?;
            match kind {
                Counter => series.encode_counter::<NoLabelSet, _, f64>(&read(item), None)?,
                _ => series.encode_gauge(&read(item))?,
            }
        }
    }
    Ok(())
}

/// Encodes a histogram for each of `items`. The buckets end at 1, 2.5 and 5 times each power of ten from `first_bound`.
pub(crate) fn encode_latencies(
    encoder: &mut DescriptorEncoder<'_>,
    (name, help): (&str, &str),
    first_bound: Duration,
    items: &[Labelled<&Histogram>],
) -> fmt::Result {
    if items.is_empty() {
        return Ok(());
    }
    let powers = std::iter::successors(Some(first_bound), |power| Some(*power * 10));
    let bounds = powers.flat_map(|power| [power, power * 5 / 2, power * 5]).take_while(|&bound| bound <= LAST_BOUND);
    let mut metric = encoder.encode_descriptor(name, help, None, MetricType::Histogram)?;
    for (labels, times) in items {
        let up_to = bounds.clone().map(|bound| (bound.as_nanos() as f64 / 1e9, times.count_up_to(bound)));
        let mut below = 0;
        let buckets = up_to.chain([(f64::INFINITY, times.count())]);
        let buckets =
            Vec::from_iter(buckets.map(|(bound, count)| (bound, count - std::mem::replace(&mut below, count))));
        let mut series = metric.encode_family(labels)?;
        series.encode_histogram::<NoLabelSet>(times.sum.as_secs_f64(), times.count(), &buckets, None)?;
    }
    Ok(())
}

pub(crate) fn labelled<T>(
    items: impl IntoIterator<Item = T>,
    mut labels: impl FnMut(&T) -> Vec<(&'static str, String)>,
) -> Vec<Labelled<T>> {
    items.into_iter().map(|item| (labels(&item), item)).collect()
}

/// The latency within each of `items`, under that item's labels.
pub(crate) fn latencies_of<T>(items: &[Labelled<T>], latency: fn(&T) -> &Histogram) -> Vec<Labelled<&Histogram>> {
    items.iter().map(|(labels, item)| (labels.clone(), latency(item))).collect()
}
