//! Places on the Earth, kept in a sorted set whose scores are geohashes.

mod area;
mod point;
mod search;

use self::point::{Point, unit_meters};
use self::search::{Form, destination, search};
use crate::call::{Arg, Args, Call};
use crate::error::{Error, Result};
use crate::resp::Writer;
use crate::table::{Command, GROW, Keys, READ};
use crate::value::SortedSet;

pub(super) const COMMANDS: &[Command] = &[
    Command::new("geoadd", -5, GROW, Keys::ONE, geoadd),
    Command::new("geodist", -4, READ, Keys::ONE, geodist),
    Command::new("geohash", -2, READ, Keys::ONE, geohash),
    Command::new("geopos", -2, READ, Keys::ONE, geopos),
    Command::new("georadius", -6, GROW, Keys::SourceAndStore(destination::<6>), |call, args| {
        search(call, args, Form::AroundPoint, true)
    }),
    Command::new("georadius_ro", -6, READ, Keys::ONE, |call, args| search(call, args, Form::AroundPoint, false)),
    Command::new("georadiusbymember", -5, GROW, Keys::SourceAndStore(destination::<5>), |call, args| {
        search(call, args, Form::AroundMember, true)
    }),
    Command::new("georadiusbymember_ro", -5, READ, Keys::ONE, |call, args| {
        search(call, args, Form::AroundMember, false)
    }),
    Command::new("geosearch", -7, READ, Keys::ONE, |call, args| search(call, args, Form::Keywords, false)),
    Command::new("geosearchstore", -8, GROW, Keys::TWO, |call, args| search(call, args, Form::Keywords, true)),
];

/// Runs as the `ZADD` of each place's geohash.
fn geoadd(call: &mut Call<'_>, args: Args<'_>) -> Result {
    let flags = args[2..].iter().take_while(|word| word.is("nx") || word.is("xx") || word.is("ch")).count();
    let (head, places) = args.split_at(2 + flags);
    let has = |flag| head[2..].iter().any(|word| word.is(flag));
    let (places, []) = places.as_chunks() else { return Err(Error::SYNTAX) };
    if has("nx") && has("xx") {
        return Err(Error::SYNTAX);
    }
    let score = |[longitude, latitude, _]: &[&[u8]; 3]| Ok(Point::parse(longitude, latitude)?.geohash().to_string());
    let scores = places.iter().map(score).collect::<Result<Vec<_>>>()?;
    let pairs = scores.iter().zip(places).flat_map(|(score, [.., member])| [score.as_bytes(), member]);
    super::sorted_sets::add(call, &head.iter().copied().chain(pairs).collect::<Vec<_>>(), false)
}

fn position(set: Option<&SortedSet>, member: &[u8]) -> Option<Point> {
    set?.score(member).map(Point::from_score)
}

fn geodist(call: &mut Call<'_>, args: Args<'_>) -> Result {
    let unit = match args[4..] {
        [] => 1.0,
        [unit] => unit_meters(unit)?,
        _ => return Err(Error::SYNTAX),
    };
    let key = call.key(args, 1);
    let set = call.keyspace.get(key)?;
    match position(set, args[2]).zip(position(set, args[3])) {
        Some((from, to)) => write_distance(call.reply, from.origin().meters_to(to) / unit),
        None => call.reply.null(),
    }
    Ok(())
}

fn geohash(call: &mut Call<'_>, args: Args<'_>) -> Result {
    reply_for_each(call, args, |reply, point| reply.optional_bulk(point.map(Point::standard_geohash)))
}

fn geopos(call: &mut Call<'_>, args: Args<'_>) -> Result {
    reply_for_each(call, args, |reply, point| match point {
        Some(point) => write_point(reply, point),
        None => reply.null_array(),
    })
}

fn reply_for_each(call: &mut Call<'_>, args: Args<'_>, write: fn(&mut Writer, Option<Point>)) -> Result {
    let key = call.key(args, 1);
    let set = call.keyspace.get(key)?;
    call.reply.array(args.len() - 2);
    args[2..].iter().for_each(|member| write(call.reply, position(set, member)));
    Ok(())
}

/// A string with four decimals, in both protocols.
fn write_distance(reply: &mut Writer, distance: f64) {
    let mut text = Decimal::new();
    reply.bulk(text.format(false, (distance * 1e4).round_ties_even() as u128, 4));
}

/// Two doubles, each with up to 17 decimals.
fn write_point(reply: &mut Writer, point: Point) {
    reply.array(2);
    for degrees in [point.longitude, point.latitude] {
        // No geohash decodes to less than 2^-20 degrees, so the first product is a whole number and exact.
        let scaled = (degrees.abs() * 2f64.powi(72)) as u128 * 5u128.pow(17);
        let rounded = (scaled + (1 << 54) - 1 + (scaled >> 55 & 1)) >> 55;
        let mut text = Decimal::new();
        let text = text.format(degrees < 0.0, rounded, 17);
        let len = text.iter().rposition(|&byte| byte != b'0').map_or(0, |last| last + usize::from(text[last] != b'.'));
        if reply.is_resp3() {
            [b",", &text[..len], b"\r\n"].iter().for_each(|part| reply.encoded(part));
        } else {
            reply.bulk(&text[..len]);
        }
    }
}

/// Room to print a fixed-point number, which is several times quicker than printing a double.
struct Decimal([u8; 48]);

impl Decimal {
    fn new() -> Self {
        Self([b'0'; _])
    }

    /// Prints `units` with its last `decimals` digits after the point.
    fn format(&mut self, is_negative: bool, units: u128, decimals: usize) -> &[u8] {
        let mut digits = itoa::Buffer::new();
        let digits = digits.format(units).as_bytes();
        let (end, point) = (self.0.len(), self.0.len() - decimals - 1);
        let (whole, fraction) = digits.split_at(digits.len().saturating_sub(decimals));
        self.0[end - fraction.len()..].copy_from_slice(fraction);
        self.0[point] = b'.';
        self.0[point - whole.len()..point].copy_from_slice(whole);
        let sign = point - whole.len().max(1) - 1;
        self.0[sign] = b'-';
        &self.0[sign + usize::from(!is_negative)..]
    }
}
