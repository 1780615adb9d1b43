//! `XCLAIM` and `XAUTOCLAIM`, which move pending entries to another consumer.

use super::consumer::{Consuming, Names};
use super::ids::{parse_id, parse_start};
use super::{no_key_or_group, reply_entry};
use crate::call::{Arg, Args, Call};
use crate::error::{Error, Result};
use crate::number::parse_integer;
use crate::resp::Writer;
use crate::value::stream::{Id, Stream};

/// `XAUTOCLAIM` looks at this many pending entries for each that it may claim.
const ATTEMPTS_PER_CLAIM: usize = 10;

/// Which entries to claim, and what to record for them.
#[derive(Default)]
struct Claim {
    now: i64,
    min_idle_ms: i64,
    delivered_at: i64,
    deliveries: Option<i64>,
    /// Whether to claim an entry that is not pending.
    force: bool,
    just_id: bool,
}

#[derive(PartialEq, Eq)]
enum Outcome {
    Claimed,
    Skipped,
    /// The entry is no longer in the stream.
    Deleted,
}

impl Claim {
    fn new(now: i64, min_idle: &[u8], complaint: &'static str) -> Result<Self> {
        let min_idle_ms = parse_integer(min_idle).ok_or(complaint)?;
        Ok(Self { now, min_idle_ms, delivered_at: now, ..Self::default() })
    }

    /// Claims one entry if it qualifies, and then writes it.
    fn apply(&self, consuming: &mut Consuming<'_>, id: Id, reply: &mut Writer) -> Outcome {
        let Some(entry) = consuming.log.get(id) else {
            consuming.forget(id);
            return Outcome::Deleted;
        };
        let deliveries = match consuming.group.pending().get(id) {
            Some(delivery) if (self.now - delivery.at).max(0) >= self.min_idle_ms => delivery.count,
            None if self.force => 1,
            _ => return Outcome::Skipped,
        };
        let deliveries = self.deliveries.unwrap_or(deliveries.saturating_add((!self.just_id).into()));
        consuming.assign(id, self.delivered_at, deliveries);
        consuming.mark_active();
        if self.just_id {
            reply.bulk(id.text());
        } else {
            reply_entry(reply, &entry);
        }
        Outcome::Claimed
    }

    /// Reads the options of `XCLAIM`. Returns its `LASTID`.
    fn parse_options(&mut self, words: Args<'_>) -> Result<Id> {
        let (mut words, mut last_id) = (words.iter(), Id::ZERO);
        while let Some(word) = words.next() {
            let unknown = || Error::from(format!("ERR Unrecognized XCLAIM option '{}'", word.quoted()));
            let mut number = |name: &str| -> Result<i64> {
                let number = parse_integer(words.next().ok_or_else(unknown)?);
                number.ok_or_else(|| format!("ERR Invalid {name} option argument for XCLAIM").into())
            };
            match word {
                _ if word.is("force") => self.force = true,
                _ if word.is("justid") => self.just_id = true,
                _ if word.is("idle") => self.delivered_at = self.now.saturating_sub(number("IDLE")?),
                _ if word.is("time") => self.delivered_at = number("TIME")?,
                _ if word.is("retrycount") => self.deliveries = Some(number("RETRYCOUNT")?).filter(|&count| count >= 0),
                _ if word.is("lastid") => last_id = parse_id(words.next().ok_or_else(unknown)?)?,
                _ => return Err(unknown()),
            }
        }
        // The client may have worked the time out from a clock that runs ahead of ours.
        if !(0..=self.now).contains(&self.delivered_at) {
            self.delivered_at = self.now;
        }
        Ok(last_id)
    }
}

fn names<'a>(args: Args<'a>) -> Names<'a> {
    Names { key: args[1], group: args[2], consumer: args[3] }
}

pub(super) fn xclaim(call: &mut Call<'_>, args: Args<'_>) -> Result {
    let (key, now, allowance) = (call.key(args, 1), call.keyspace.now(), call.allowance());
    let stream = call.keyspace.slot(key).edit::<Stream>()?.filter(|stream| stream.group(args[2]).is_some());
    let mut stream = stream.ok_or_else(|| no_key_or_group(args[1], args[2], ""))?;
    let mut claim = Claim::new(now, args[4], "ERR Invalid min-idle-time argument for XCLAIM")?;
    let ids: Vec<Id> = args[5..].iter().map_while(|word| parse_id(word).ok()).collect();
    let last_id = claim.parse_options(&args[5 + ids.len()..])?;

    let (array, mut claimed) = (call.reply.defer(), 0);
    Consuming::run(&mut stream, names(args), now, call.effects, |consuming| {
        if last_id > consuming.group.last_id {
            consuming.group.last_id = last_id;
            consuming.state_position();
        }
        for id in ids {
            // An error would hide the claims made so far, so a reply that is too large just ends here.
            if allowance.check(call.reply).is_err() {
                break;
            }
            claimed += usize::from(claim.apply(consuming, id, call.reply) == Outcome::Claimed);
        }
    });
    call.reply.finish_array(array, claimed);
    Ok(())
}

pub(super) fn xautoclaim(call: &mut Call<'_>, args: Args<'_>) -> Result {
    let (key, now) = (call.key(args, 1), call.keyspace.now());
    let mut claim = Claim::new(now, args[4], "ERR Invalid min-idle-time argument for XAUTOCLAIM")?;
    let (start, mut count, mut words) = (parse_start(args[5])?, 100, args[6..].iter());
    while let Some(word) = words.next() {
        if word.is("justid") {
            claim.just_id = true;
        } else {
            let given = parse_integer(words.next().filter(|_| word.is("count")).ok_or(Error::SYNTAX)?);
            count = given.filter(|count| (1..=i64::MAX / 16).contains(count)).ok_or("ERR COUNT must be > 0")? as usize;
        }
    }
    // The cursor comes first in the reply, and is known last.
    let (mut page, mut claimed, mut deleted) = (Writer::new(call.reply.protocol()), 0, Vec::new());
    let claim_page = |consuming: &mut Consuming<'_>| {
        let pending_from = |consuming: &Consuming<'_>, id: Id| consuming.group.pending().ids_from(id).next();
        let (mut next, mut attempts) = (pending_from(consuming, start), count * ATTEMPTS_PER_CLAIM);
        while let Some(id) = next.filter(|_| attempts > 0 && claimed + deleted.len() < count) {
            match claim.apply(consuming, id, &mut page) {
                Outcome::Claimed => claimed += 1,
                Outcome::Deleted => deleted.push(id),
                Outcome::Skipped => {}
            }
            (next, attempts) = (id.next().and_then(|id| pending_from(consuming, id)), attempts - 1);
        }
        next.unwrap_or(Id::ZERO)
    };
    let stream = call.keyspace.slot(key).edit::<Stream>()?;
    let cursor = stream.and_then(|mut stream| Consuming::run(&mut stream, names(args), now, call.effects, claim_page));
    let cursor = cursor.ok_or_else(|| no_key_or_group(args[1], args[2], ""))?;
    call.reply.array(3);
    call.reply.bulk(cursor.text());
    call.reply.array(claimed);
    call.reply.encoded(page.as_bytes());
    call.reply.bulks(deleted.into_iter().map(Id::text));
    Ok(())
}
