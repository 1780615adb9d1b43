//! What the page shows of the past: the lines of its charts, and problems with their times.
//!
//! It is kept here and not in the browser, so that a page which is opened after an incident shows it. Times are seconds
//! since the admin listener started.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};

use serde::Serialize;

use crate::problems::Problem;
use crate::summary::Point;

/// How many periods the charts cover.
pub(crate) const HISTORY_PERIODS: u32 = 900;
/// It is less than the window, so every event shows in some point.
const PERIODS_PER_POINT: u32 = 5;
const MAX_POINTS: usize = (HISTORY_PERIODS / PERIODS_PER_POINT) as usize + 1;
const MAX_LINES: usize = 256;
const MAX_ENDED_PROBLEMS: usize = 20;

#[derive(Default, Serialize)]
pub(crate) struct Charts {
    times: VecDeque<f64>,
    /// Each has a value for each of the times.
    lines: BTreeMap<String, VecDeque<Option<f32>>>,
    #[serde(skip)]
    periods: u64,
}

impl Charts {
    /// The last point is always the present. It is replaced in each period, and now and then one is left to stand.
    pub(crate) fn record(&mut self, time: f64, points: Vec<Point>) {
        if self.periods.checked_sub(1).is_none_or(|last| last.is_multiple_of(PERIODS_PER_POINT.into())) {
            let excess = (self.times.len() + 1).saturating_sub(MAX_POINTS);
            self.times.drain(..excess);
            self.times.push_back(time);
            for line in self.lines.values_mut() {
                line.drain(..excess);
                line.push_back(None);
            }
            // The line of a loop or a stage that has gone is dropped once its last value has left the chart.
            self.lines.retain(|_, line| line.iter().any(Option::is_some));
        }
        self.periods += 1;
        let last = self.times.len() - 1;
        self.times[last] = (time * 1e3).round() / 1e3;
        self.lines.values_mut().for_each(|line| line[last] = None);
        for (name, value) in points {
            if self.lines.len() < MAX_LINES || self.lines.contains_key(&name) {
                self.lines.entry(name).or_insert_with(|| vec![None; last + 1].into())[last] = value.map(rounded);
            }
        }
    }
}

/// To four digits, which halves what is sent to the page.
fn rounded(value: f64) -> f32 {
    format!("{value:.3e}").parse().unwrap_or_default()
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Incidents {
    /// The most severe first.
    problems: Vec<Incident>,
    /// The last to end is first. Each is described as it was at its worst.
    ended_problems: VecDeque<Incident>,
}

#[derive(Serialize)]
struct Incident {
    #[serde(flatten)]
    shown: Problem,
    began: f64,
    ended: Option<f64>,
    #[serde(skip)]
    worst: Problem,
}

impl Incidents {
    /// A problem that returns within `grace` seconds of its end counts as the same one, so that one which comes and goes
    /// does not push all others out.
    pub(crate) fn record(&mut self, time: f64, grace: f64, problems: Vec<Problem>) {
        let mut former = BTreeMap::from_iter(self.problems.drain(..).map(|it| (it.shown.key.clone(), it)));
        for problem in problems {
            let has_just_ended = |it: &Incident| it.shown.key == problem.key && it.ended >= Some(time - grace);
            let known = former.remove(&problem.key).or_else(|| {
                let at = self.ended_problems.iter().position(has_just_ended)?;
                self.ended_problems.remove(at)
            });
            let began = known.as_ref().map_or(time, |known| known.began);
            let worst = known.map(|known| known.worst).filter(|worst| worst.size >= problem.size);
            let worst = worst.unwrap_or_else(|| problem.clone());
            self.problems.push(Incident { shown: problem, began, ended: None, worst });
        }
        self.problems.sort_by_key(|it| Reverse(it.shown.severity));
        for incident in former.into_values() {
            self.ended_problems.push_front(Incident { shown: incident.worst.clone(), ended: Some(time), ..incident });
        }
        self.ended_problems.truncate(MAX_ENDED_PROBLEMS);
    }
}
