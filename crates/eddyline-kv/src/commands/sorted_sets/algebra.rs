//! Unions, intersections and differences of sorted sets.

use std::ops::ControlFlow::{Break, Continue};

use crate::call::{Arg, Args, Call};
use crate::commands::members::{Detail, Listing};
use crate::commands::operand::{Operand, difference};
use crate::commands::{cardinality_limit, name_of, read_keys, store};
use crate::error::{Error, Result};
use crate::keyspace::{Key, Keyspace};
use crate::number::parse_float;
use crate::value::{Format, SortedSet, SortedSetBuilder};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Operation {
    Union,
    Intersection,
    Difference,
}

/// What becomes of the result, which decides the options allowed.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Output {
    Reply,
    Store,
    Count,
}

/// The sources, each with its weight, and the options.
struct Plan<'a> {
    operation: Operation,
    sources: Vec<(Operand<'a>, f64)>,
    aggregate: fn(f64, f64) -> f64,
    with_scores: bool,
    limit: usize,
}

impl<'a> Plan<'a> {
    fn parse(
        keyspace: &'a Keyspace,
        (keys, mut options): (Vec<Key<'_>>, Args<'_>),
        operation: Operation,
        output: Output,
    ) -> Result<Self> {
        let sources = keys.iter().map(|&key| Ok((keyspace.peek(key).map_or(Ok(Operand::Missing), Operand::of)?, 1.0)));
        let sources = sources.collect::<Result<_>>()?;
        let mut plan = Self { operation, sources, aggregate: sum, with_scores: false, limit: usize::MAX };
        let scored = operation != Operation::Difference && output != Output::Count;
        while let [option, rest @ ..] = options {
            options = match rest {
                _ if option.is("weights") && scored && rest.len() >= keys.len() => {
                    for ((_, weight), word) in plan.sources.iter_mut().zip(rest) {
                        *weight = parse_float(word).ok_or("ERR weight value is not a float")?;
                    }
                    &rest[keys.len()..]
                }
                [name, rest @ ..] if option.is("aggregate") && scored => {
                    plan.aggregate = match name {
                        _ if name.is("sum") => sum,
                        _ if name.is("min") => |total, score| if score < total { score } else { total },
                        _ if name.is("max") => |total, score| if score > total { score } else { total },
                        _ => return Err(Error::SYNTAX),
                    };
                    rest
                }
                [limit, rest @ ..] if option.is("limit") && output == Output::Count => {
                    plan.limit = cardinality_limit(limit)?;
                    rest
                }
                _ if option.is("withscores") && output == Output::Reply => {
                    plan.with_scores = true;
                    rest
                }
                _ => return Err(Error::SYNTAX),
            };
        }
        if operation != Operation::Difference {
            // An intersection walks the smallest. A union follows suit so that its sums round as in Redis.
            plan.sources.sort_by_key(|(source, _)| source.len());
        }
        Ok(plan)
    }

    fn run(&self, format: Format<'_>) -> SortedSet {
        // The first source bounds an intersection or a difference. The last is the largest of a union.
        let likeliest = if self.operation == Operation::Union { self.sources.len() - 1 } else { 0 };
        let mut result = SortedSetBuilder::new(self.sources[likeliest].0.len(), format);
        match self.operation {
            Operation::Intersection => _ = self.intersect(|member, score| result.update(member, |_| score)),
            Operation::Union => {
                for &(source, weight) in &self.sources {
                    source.for_each(|member, score| {
                        let score = zero_if_nan(score * weight);
                        result.update(member, |old| old.map_or(score, |old| (self.aggregate)(old, score)));
                    });
                }
            }
            Operation::Difference => self.subtract(format, |member, score| result.update(member, |_| score)),
        }
        result.finish()
    }

    fn subtract(&self, format: Format<'_>, visit: impl FnMut(&[u8], f64)) {
        difference(&self.sources.iter().map(|(source, _)| *source).collect::<Vec<_>>(), format, visit);
    }

    /// Visits the members that are in every source, up to the limit, and returns how many.
    fn intersect(&self, mut visit: impl FnMut(&[u8], f64)) -> usize {
        let ((smallest, weight), mut count) = (self.sources[0], 0);
        smallest.try_for_each(|member, score| {
            let total = self.sources[1..].iter().try_fold(zero_if_nan(score * weight), |total, (source, weight)| {
                Some((self.aggregate)(total, source.score(member)? * weight))
            });
            if let Some(total) = total {
                visit(member, total);
                count += 1;
            }
            if count < self.limit { Continue(()) } else { Break(()) }
        });
        count
    }
}

fn sum(total: f64, score: f64) -> f64 {
    zero_if_nan(total + score)
}

fn zero_if_nan(score: f64) -> f64 {
    if score.is_nan() { 0.0 } else { score }
}

/// Reads the keys whose number stands at `count_at`. Returns them and the words that follow.
fn read_sources<'a>(call: &mut Call<'_>, args: Args<'a>, count_at: usize) -> Result<(Vec<Key<'a>>, Args<'a>)> {
    let count @ 1.. = args[count_at].integer()? else {
        return Err(format!("ERR at least 1 input key is needed for '{}' command", name_of(args)).into());
    };
    let (names, options) = args[count_at + 1..].split_at_checked(count as usize).ok_or(Error::SYNTAX)?;
    Ok((read_keys(call, names), options))
}

pub(super) fn combine(call: &mut Call<'_>, args: Args<'_>, operation: Operation) -> Result {
    let sources = read_sources(call, args, 1)?;
    let plan = Plan::parse(call.keyspace, sources, operation, Output::Reply)?;
    let listing = Listing::new(plan.with_scores, call.reply);
    if let (Operation::Difference, Operand::Sorted(_)) = (operation, plan.sources[0].0) {
        // The members come in order already, so no result needs to be built.
        let (array, mut len) = (call.reply.defer(), 0);
        plan.subtract(call.keyspace.format(), |member, score| {
            listing.write(call.reply, member, Detail::Score(score));
            len += 1;
        });
        call.reply.finish_array(array, listing.array_len(len));
        return Ok(());
    }
    let result = plan.run(call.keyspace.format());
    listing.start(call.reply, result.len());
    result.iter().for_each(|item| listing.write(call.reply, item.member(), Detail::Score(item.score)));
    call.keyspace.discard(result);
    Ok(())
}

pub(super) fn combine_into(call: &mut Call<'_>, args: Args<'_>, operation: Operation, event: &'static str) -> Result {
    let sources = read_sources(call, args, 2)?;
    let result = Plan::parse(call.keyspace, sources, operation, Output::Store)?.run(call.keyspace.format());
    call.reply.count(result.len());
    store(call, args, result, event);
    Ok(())
}

pub(super) fn zintercard(call: &mut Call<'_>, args: Args<'_>) -> Result {
    let sources = read_sources(call, args, 1)?;
    let plan = Plan::parse(call.keyspace, sources, Operation::Intersection, Output::Count)?;
    call.reply.count(plan.intersect(|_, _| {}));
    Ok(())
}
