//! Finds the members within a circle or a box.
//!
//! The area is covered by a square cell of the grid and its eight neighbours. They are the cells that Redis takes, in
//! its order, which unsorted replies show. Each is cut down to the columns and rows that the area can reach, so most
//! members outside it are never read, or are passed over without trigonometry.

use std::f64::consts::FRAC_PI_2;
use std::ops::{ControlFlow, Range};

use super::point::{Axis, EARTH_METERS, GRID_BITS, LATITUDES, LONGITUDES, Origin, Point, deinterleave, interleave};
use crate::value::{SortedSet, Text};

const GRID: i64 = 1 << GRID_BITS;
/// Steps east and north from the middle cell.
const NEIGHBOURS: [(i64, i64); 9] = [(0, 0), (0, 1), (0, -1), (1, 0), (-1, 0), (1, 1), (-1, 1), (1, -1), (-1, -1)];

/// Sizes are in meters, from the centre to the edge.
#[derive(Clone, Copy)]
pub(super) enum Shape {
    Circle { radius: f64 },
    Box { half_width: f64, half_height: f64 },
}

pub(super) struct Found<'a> {
    pub(super) member: Text<'a>,
    pub(super) score: f64,
    pub(super) meters: f64,
}

pub(super) struct Area {
    centre: Point,
    origin: Origin,
    shape: Shape,
}

impl Area {
    pub(super) fn new(centre: Point, shape: Shape) -> Self {
        Self { centre, origin: centre.origin(), shape }
    }

    /// The first `limit` members within the area.
    pub(super) fn members<'a>(&self, set: &'a SortedSet, limit: usize) -> Vec<Found<'a>> {
        let mut found = Vec::with_capacity(limit.min(64));
        _ = self.for_each_rectangle(|columns, rows| {
            let lowest = interleave(columns.start, rows.start) as f64;
            let highest = interleave(columns.end - 1, rows.end - 1) as f64;
            let first = set.count_scores_while(|score| score < lowest);
            for item in set.range(first..set.len()).take_while(|item| item.score <= highest) {
                let (column, row) = deinterleave(item.score);
                if columns.contains(&column) & rows.contains(&row)
                    && let Some(meters) = self.meters_if_within(Point::at((column, row)))
                {
                    found.push(Found { member: item.member, score: item.score, meters });
                    if found.len() == limit {
                        return ControlFlow::Break(());
                    }
                }
            }
            ControlFlow::Continue(())
        });
        found
    }

    #[inline]
    fn meters_if_within(&self, point: Point) -> Option<f64> {
        match self.shape {
            Shape::Circle { radius } => Some(self.origin.meters_to(point)).filter(|meters| *meters <= radius),
            Shape::Box { half_width, half_height } => {
                let is_within = self.origin.meters_north_or_south(point) <= half_height
                    && point.origin().meters_to(Point { longitude: self.centre.longitude, ..point }) <= half_width;
                is_within.then(|| self.origin.meters_to(point))
            }
        }
    }

    /// Visits the columns and rows of rectangles that cover the area and do not overlap.
    fn for_each_rectangle(&self, mut visit: impl FnMut(Range<i64>, Range<i64>) -> ControlFlow<()>) -> ControlFlow<()> {
        let (mut columns, rows) = self.reach();
        let cell_of = |axis: Axis, degrees: f64, size: i64| axis.index(degrees).min(GRID - 1) / size * size;
        let middle =
            |size| (cell_of(LONGITUDES, self.centre.longitude, size), cell_of(LATITUDES, self.centre.latitude, size));
        let covers =
            |start: i64, size: i64, wanted: &Range<i64>| start - size <= wanted.start && wanted.end <= start + 2 * size;
        let mut size = self.cell_size();
        while size < GRID / 2 && !(covers(middle(size).0, size, &columns) && covers(middle(size).1, size, &rows)) {
            size *= 2;
        }
        let (west, south) = middle(size);
        let touches_east_edge = columns.start <= 0 || columns.end >= GRID;
        if size == GRID / 2 {
            // The cells to the east and to the west are the same one.
            columns = west..west + GRID;
        }
        for (east, north) in NEIGHBOURS {
            let cut = |start: i64, wanted: &Range<i64>| start.max(wanted.start)..(start + size).min(wanted.end);
            let (columns, rows) = (cut(west + east * size, &columns), cut(south + north * size, &rows));
            if !columns.is_empty() && !rows.is_empty() {
                let start = columns.start.rem_euclid(GRID);
                visit(start..start + (columns.end - columns.start), rows)?;
            }
        }
        // The highest longitude and latitude have a column and a row of their own, just outside the grid.
        if rows.end == GRID {
            visit(0..GRID, GRID..GRID + 1)?;
        }
        if touches_east_edge { visit(GRID..GRID + 1, 0..GRID + 1) } else { ControlFlow::Continue(()) }
    }

    /// The columns and rows outside which no point is within the area. Columns run on past the grid's edges.
    fn reach(&self) -> (Range<i64>, Range<i64>) {
        let (half_width, half_height) = self.half_sizes();
        let along = (half_height / EARTH_METERS).min(4.0);
        let farthest_latitude = self.origin.latitude.abs() + along;
        let across = match self.shape {
            _ if farthest_latitude >= FRAC_PI_2 || half_width >= EARTH_METERS => f64::NAN,
            Shape::Circle { .. } => (along.sin() / self.origin.cos_latitude).asin(),
            Shape::Box { .. } => 2.0 * ((half_width / EARTH_METERS / 2.0).sin() / farthest_latitude.cos()).asin(),
        };
        let around = |axis: Axis, degrees: f64, radians: f64| {
            axis.index(degrees - radians.to_degrees()) - 1..axis.index(degrees + radians.to_degrees()) + 2
        };
        let columns = if across.is_nan() { -GRID..2 * GRID } else { around(LONGITUDES, self.centre.longitude, across) };
        let rows = around(LATITUDES, self.centre.latitude, along);
        (columns, rows.start.max(0)..rows.end.min(GRID))
    }

    /// The columns in a side of the cells that Redis takes for this area.
    fn cell_size(&self) -> i64 {
        const HALF_EQUATOR_METERS: f64 = 20_037_726.37;
        let (half_width, half_height) = self.half_sizes();
        let radius = match self.shape {
            Shape::Circle { radius } => radius,
            Shape::Box { .. } => (half_width * half_width + half_height * half_height).sqrt(),
        };
        let Point { longitude, latitude } = self.centre;
        let doublings = (0..32).take_while(|&times| radius * ((1i64 << times) as f64) < HALF_EQUATOR_METERS).count();
        let near_pole = usize::from(latitude.abs() > 66.0) + usize::from(latitude.abs() > 80.0);
        let size = GRID >> doublings.saturating_sub(1 + near_pole).clamp(1, GRID_BITS as usize);

        let along = (half_height / EARTH_METERS).to_degrees();
        let across = (half_width / EARTH_METERS / (latitude.abs() + along).to_radians().cos()).to_degrees();
        let falls_short = |axis: Axis, degrees: f64, reach: f64| {
            let start = axis.index(degrees) / size * size;
            axis.edge((start + size).rem_euclid(GRID) + size) < degrees + reach
                || axis.edge((start - size).rem_euclid(GRID)) > degrees - reach
        };
        let is_too_small = falls_short(LONGITUDES, longitude, across) || falls_short(LATITUDES, latitude, along);
        if is_too_small { (size * 2).min(GRID / 2) } else { size }
    }

    fn half_sizes(&self) -> (f64, f64) {
        match self.shape {
            Shape::Circle { radius } => (radius, radius),
            Shape::Box { half_width, half_height } => (half_width, half_height),
        }
    }
}
