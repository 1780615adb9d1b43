//! Points, their geohashes and the distances between them.
//!
//! The map is a grid of 2^26 columns and rows. A geohash interleaves the bits of a point's column and row, so each
//! aligned square of the grid is one range of geohashes.

use crate::call::Arg;
use crate::error::Result;

/// The bits of a column or a row.
pub(super) const GRID_BITS: u32 = 26;
/// The Earth is taken to be a sphere of this radius.
pub(super) const EARTH_METERS: f64 = 6_372_797.560856;
pub(super) const LONGITUDES: Axis = Axis(180.0);
/// Those of the Web Mercator projection.
pub(super) const LATITUDES: Axis = Axis(85.051_128_78);

/// The degrees from minus this to plus this.
#[derive(Clone, Copy)]
pub(super) struct Axis(f64);

impl Axis {
    /// The column or row that holds `degrees`. It is outside the grid for the highest value and beyond.
    #[inline]
    pub(super) fn index(self, degrees: f64) -> i64 {
        ((degrees + self.0) / (2.0 * self.0) * f64::from(1 << GRID_BITS)).floor() as i64
    }

    /// Where a column or row starts.
    #[inline]
    pub(super) fn edge(self, index: i64) -> f64 {
        index as f64 / f64::from(1 << GRID_BITS) * (2.0 * self.0) - self.0
    }

    #[inline]
    fn middle(self, index: i64) -> f64 {
        ((self.edge(index) + self.edge(index + 1)) / 2.0).min(self.0)
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Point {
    pub(super) longitude: f64,
    pub(super) latitude: f64,
}

impl Point {
    pub(super) fn parse(longitude: &[u8], latitude: &[u8]) -> Result<Self> {
        let (longitude, latitude) = (longitude.float()?, latitude.float()?);
        if longitude.abs() > LONGITUDES.0 || latitude.abs() > LATITUDES.0 {
            return Err(format!("ERR invalid longitude,latitude pair {longitude:.6},{latitude:.6}").into());
        }
        Ok(Self { longitude, latitude })
    }

    pub(super) fn from_score(score: f64) -> Self {
        Self::at(deinterleave(score))
    }

    /// The middle of a column and row.
    #[inline]
    pub(super) fn at((column, row): (i64, i64)) -> Self {
        Self { longitude: LONGITUDES.middle(column), latitude: LATITUDES.middle(row) }
    }

    pub(super) fn geohash(self) -> u64 {
        interleave(LONGITUDES.index(self.longitude), LATITUDES.index(self.latitude))
    }

    /// The usual text form, whose latitudes run to the poles. As in Redis, its last character is always zero.
    pub(super) fn standard_geohash(self) -> [u8; 11] {
        let bits = interleave(LONGITUDES.index(self.longitude), Axis(90.0).index(self.latitude)) >> 2 << 5;
        std::array::from_fn(|index| b"0123456789bcdefghjkmnpqrstuvwxyz"[(bits >> (50 - 5 * index)) as usize % 32])
    }

    pub(super) fn origin(self) -> Origin {
        let latitude = self.latitude.to_radians();
        Origin { longitude: self.longitude.to_radians(), latitude, cos_latitude: latitude.cos() }
    }
}

/// A point from which distances are measured, in radians.
#[derive(Clone, Copy)]
pub(super) struct Origin {
    pub(super) longitude: f64,
    pub(super) latitude: f64,
    pub(super) cos_latitude: f64,
}

impl Origin {
    /// The haversine formula.
    #[inline]
    pub(super) fn meters_to(self, point: Point) -> f64 {
        let across = ((point.longitude.to_radians() - self.longitude) / 2.0).sin();
        if across == 0.0 {
            return self.meters_north_or_south(point);
        }
        let latitude = point.latitude.to_radians();
        let along = ((latitude - self.latitude) / 2.0).sin();
        let haversine = along * along + self.cos_latitude * latitude.cos() * across * across;
        2.0 * EARTH_METERS * haversine.sqrt().min(1.0).asin()
    }

    #[inline]
    pub(super) fn meters_north_or_south(self, point: Point) -> f64 {
        EARTH_METERS * (point.latitude.to_radians() - self.latitude).abs()
    }
}

pub(super) fn unit_meters(unit: &[u8]) -> Result<f64> {
    let units = [("m", 1.0), ("km", 1000.0), ("ft", 0.3048), ("mi", 1609.34)];
    let found = units.into_iter().find(|(name, _)| unit.is(name));
    Ok(found.ok_or("ERR unsupported unit provided. please use M, KM, FT, MI")?.1)
}

/// Each mask keeps groups of bits that are half as long as those of the one before it.
const MASKS: [u64; 6] = [
    0x0000_0000_ffff_ffff,
    0x0000_ffff_0000_ffff,
    0x00ff_00ff_00ff_00ff,
    0x0f0f_0f0f_0f0f_0f0f,
    0x3333_3333_3333_3333,
    0x5555_5555_5555_5555,
];

#[inline]
pub(super) fn interleave(column: i64, row: i64) -> u64 {
    let spread = |index: i64| (1..6).fold(index as u64, |bits, level| (bits | bits << (32 >> level)) & MASKS[level]);
    spread(column) << 1 | spread(row)
}

/// The column and row of a score, which any `ZADD` may have set.
#[inline]
pub(super) fn deinterleave(score: f64) -> (i64, i64) {
    let gather = |bits: u64| (0..5).rfold(bits & MASKS[5], |bits, level| (bits | bits >> (16 >> level)) & MASKS[level]);
    let bits = score as i64 as u64;
    (gather(bits >> 1) as i64, gather(bits) as i64)
}
