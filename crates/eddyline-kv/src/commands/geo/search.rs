//! `GEOSEARCH`, `GEOSEARCHSTORE`, and the older `GEORADIUS` commands.

use super::area::{Area, Found, Shape};
use super::point::{Point, unit_meters};
use super::{position, write_distance, write_point};
use crate::call::{Arg, Args, Call};
use crate::commands::store;
use crate::error::{Error, Result};
use crate::number::parse_float;
use crate::resp::Writer;
use crate::value::{Object, SortedSet};

/// How a command gives its area.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Form {
    /// A longitude, a latitude and a radius come first.
    AroundPoint,
    /// A member and a radius come first.
    AroundMember,
    /// Among the options.
    Keywords,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Order {
    Nearest,
    Farthest,
}

#[derive(Default)]
struct Query {
    centre: Point,
    from_member: bool,
    from_point: bool,
    shape: Option<Shape>,
    unit_meters: f64,
    with_distance: bool,
    with_hash: bool,
    with_point: bool,
    order: Option<Order>,
    count: Option<usize>,
    /// The search may end once it has `count` members, whether or not they are the nearest.
    any: bool,
    /// The position of the destination among the arguments.
    store: Option<usize>,
    stores_distance: bool,
}

pub(super) fn search(call: &mut Call<'_>, args: Args<'_>, form: Form, may_store: bool) -> Result {
    let key = call.key(args, if form == Form::Keywords && may_store { 2 } else { 1 });
    call.keyspace.read(key);
    let set = call.keyspace.peek(key).map(SortedSet::of).transpose()?;
    let query = Query::parse(args, form, may_store, set)?;
    let found = set.map(|set| query.run(set)).unwrap_or_default();
    let Some(destination) = query.store else {
        query.reply(call.reply, &found);
        return Ok(());
    };
    let mut stored = SortedSet::default();
    for found in &found {
        let score = if query.stores_distance { found.meters / query.unit_meters } else { found.score };
        stored.set(&found.member, None, score, call.keyspace.format());
    }
    call.reply.count(stored.len());
    call.first_key_hash = None;
    let event = if form == Form::Keywords { "geosearchstore" } else { "georadiusstore" };
    store(call, &args[destination - 1..], stored, event);
    Ok(())
}

/// The position of the key that a `GEORADIUS` stores to, whose options start at `OPTIONS`. No other option's value can
/// be mistaken for `STORE`, since those are numbers.
pub(super) fn destination<const OPTIONS: usize>(args: Args<'_>) -> Option<usize> {
    let (mut at, mut destination) = (OPTIONS, None);
    while at + 1 < args.len() {
        if args[at].is("store") || args[at].is("storedist") {
            at += 1;
            destination = Some(at);
        }
        at += 1;
    }
    destination
}

impl Query {
    fn parse(args: Args<'_>, form: Form, may_store: bool, set: Option<&SortedSet>) -> Result<Self> {
        let mut query = Self::default();
        let mut at = match form {
            Form::AroundPoint => {
                query.centre = Point::parse(args[2], args[3])?;
                query.set_circle(args[4], args[5])?;
                6
            }
            Form::AroundMember if set.is_none() => 5,
            Form::AroundMember => {
                query.centre_on(set, args[2])?;
                query.set_circle(args[3], args[4])?;
                5
            }
            Form::Keywords => {
                query.store = may_store.then_some(1);
                2 + usize::from(may_store)
            }
        };
        while at < args.len() {
            at += match args[at..] {
                _ if let Some(len) = query.take_reply_option(&args[at..])? => len,
                _ if form == Form::Keywords => query.take_keyword(&args[at..], set)?,
                [word, _, ..] if may_store && (word.is("store") || word.is("storedist")) => {
                    (query.store, query.stores_distance) = (Some(at + 1), word.is("storedist"));
                    2
                }
                _ => return Err(Error::SYNTAX),
            };
        }
        query.check(args[0], form).map(|()| query)
    }

    /// Reads an option that every form has, and returns how many words it took.
    fn take_reply_option(&mut self, words: Args<'_>) -> Result<Option<usize>> {
        match *words {
            [word, ..] if word.is("withdist") => self.with_distance = true,
            [word, ..] if word.is("withhash") => self.with_hash = true,
            [word, ..] if word.is("withcoord") => self.with_point = true,
            [word, ..] if word.is("any") => self.any = true,
            [word, ..] if word.is("asc") => self.order = Some(Order::Nearest),
            [word, ..] if word.is("desc") => self.order = Some(Order::Farthest),
            [word, count, ..] if word.is("count") => {
                let count = usize::try_from(count.integer()?).ok().filter(|count| *count > 0);
                self.count = Some(count.ok_or("ERR COUNT must be > 0")?);
                return Ok(Some(2));
            }
            _ => return Ok(None),
        }
        Ok(Some(1))
    }

    /// Reads an option of `GEOSEARCH` or `GEOSEARCHSTORE`, and returns how many words it took.
    fn take_keyword(&mut self, words: Args<'_>, set: Option<&SortedSet>) -> Result<usize> {
        match *words {
            [word, ..] if word.is("storedist") && self.store.is_some() => {
                self.stores_distance = true;
                Ok(1)
            }
            [word, member, ..] if word.is("frommember") && !self.from_point => {
                self.from_member = true;
                if set.is_some() {
                    self.centre_on(set, member)?;
                }
                Ok(2)
            }
            [word, longitude, latitude, ..] if word.is("fromlonlat") && !self.from_member => {
                (self.centre, self.from_point) = (Point::parse(longitude, latitude)?, true);
                Ok(3)
            }
            [word, radius, unit, ..] if word.is("byradius") && !matches!(self.shape, Some(Shape::Box { .. })) => {
                self.set_circle(radius, unit).map(|()| 3)
            }
            [word, width, height, unit, ..]
                if word.is("bybox") && !matches!(self.shape, Some(Shape::Circle { .. })) =>
            {
                self.set_box(width, height, unit).map(|()| 4)
            }
            _ => Err(Error::SYNTAX),
        }
    }

    fn centre_on(&mut self, set: Option<&SortedSet>, member: &[u8]) -> Result {
        self.centre = position(set, member).ok_or("ERR could not decode requested zset member")?;
        Ok(())
    }

    fn set_circle(&mut self, radius: &[u8], unit: &[u8]) -> Result {
        let radius = parse_float(radius).ok_or("ERR need numeric radius")?;
        if radius < 0.0 {
            return Err("ERR radius cannot be negative".into());
        }
        self.unit_meters = unit_meters(unit)?;
        self.shape = Some(Shape::Circle { radius: radius * self.unit_meters });
        Ok(())
    }

    fn set_box(&mut self, width: &[u8], height: &[u8], unit: &[u8]) -> Result {
        let width = parse_float(width).ok_or("ERR need numeric width")?;
        let height = parse_float(height).ok_or("ERR need numeric height")?;
        if width < 0.0 || height < 0.0 {
            return Err("ERR height or width cannot be negative".into());
        }
        self.unit_meters = unit_meters(unit)?;
        let half = self.unit_meters / 2.0;
        self.shape = Some(Shape::Box { half_width: width * half, half_height: height * half });
        Ok(())
    }

    fn check(&self, name: &[u8], form: Form) -> Result {
        let has_keywords = form == Form::Keywords;
        let complaint = if self.store.is_some() && self.details() > 0 {
            let subject = if has_keywords { "GEOSEARCHSTORE" } else { "STORE option in GEORADIUS" };
            format!("ERR {subject} is not compatible with WITHDIST, WITHHASH and WITHCOORD options")
        } else if has_keywords && !self.from_member && !self.from_point {
            format!("ERR exactly one of FROMMEMBER or FROMLONLAT can be specified for {}", name.quoted())
        } else if has_keywords && self.shape.is_none() {
            format!("ERR exactly one of BYRADIUS and BYBOX can be specified for {}", name.quoted())
        } else if self.any && self.count.is_none() {
            "ERR the ANY argument requires COUNT argument".to_owned()
        } else {
            return Ok(());
        };
        Err(complaint.into())
    }

    /// How many things the reply has for each member, beside its name.
    fn details(&self) -> usize {
        usize::from(self.with_distance) + usize::from(self.with_hash) + usize::from(self.with_point)
    }

    fn run<'a>(&self, set: &'a SortedSet) -> Vec<Found<'a>> {
        let area = Area::new(self.centre, self.shape.expect("a search of a set has a shape"));
        let count = self.count.unwrap_or(usize::MAX);
        let mut found = area.members(set, if self.any { count } else { usize::MAX });
        let implied = (self.count.is_some() && !self.any).then_some(Order::Nearest);
        let Some(order) = self.order.or(implied) else { return found };
        // The bits of doubles that are not negative are in the order of their values.
        let key =
            |found: &Found<'_>| if order == Order::Nearest { found.meters.to_bits() } else { !found.meters.to_bits() };
        if count < found.len() {
            found.select_nth_unstable_by(count, |first, second| {
                key(first).cmp(&key(second)).then_with(|| first.member.cmp(&second.member))
            });
            found.truncate(count);
        }
        found.sort_by_key(key);
        found
    }

    fn reply(&self, reply: &mut Writer, found: &[Found<'_>]) {
        reply.array(found.len());
        for found in found {
            if self.details() > 0 {
                reply.array(1 + self.details());
            }
            reply.bulk(found.member);
            if self.with_distance {
                write_distance(reply, found.meters / self.unit_meters);
            }
            if self.with_hash {
                reply.integer(found.score as i64);
            }
            if self.with_point {
                write_point(reply, Point::from_score(found.score));
            }
        }
    }
}
