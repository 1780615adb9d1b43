//! Setting and reading the time that a key has to live.

use super::name_of;
use crate::call::{Arg, Args, Call};
use crate::error::{Error, Result};
use crate::keyspace::Entry;
use crate::table::{Command, Keys, READ, WRITE};

pub(super) const COMMANDS: &[Command] = &[
    Command::new("expire", -3, WRITE, Keys::ONE, |call, args| expire(call, args, Clock::SECONDS)).fast(),
    Command::new("expireat", -3, WRITE, Keys::ONE, |call, args| expire(call, args, Clock::UNIX_SECONDS)).fast(),
    Command::new("expiretime", 2, READ, Keys::ONE, |call, args| ttl(call, args, Clock::UNIX_SECONDS)).fast(),
    Command::new("persist", 2, WRITE, Keys::ONE, persist).fast(),
    Command::new("pexpire", -3, WRITE, Keys::ONE, |call, args| expire(call, args, Clock::MILLISECONDS)).fast(),
    Command::new("pexpireat", -3, WRITE, Keys::ONE, |call, args| expire(call, args, Clock::UNIX_MILLISECONDS)).fast(),
    Command::new("pexpiretime", 2, READ, Keys::ONE, |call, args| ttl(call, args, Clock::UNIX_MILLISECONDS)).fast(),
    Command::new("pttl", 2, READ, Keys::ONE, |call, args| ttl(call, args, Clock::MILLISECONDS)).fast(),
    Command::new("ttl", 2, READ, Keys::ONE, |call, args| ttl(call, args, Clock::SECONDS)).fast(),
];

/// A way to state a time: its unit, and whether it counts from now or from 1970.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Clock {
    unit_ms: i64,
    from_now: bool,
}

impl Clock {
    pub(super) const SECONDS: Self = Self { unit_ms: 1000, from_now: true };
    pub(super) const MILLISECONDS: Self = Self { unit_ms: 1, from_now: true };
    pub(super) const UNIX_SECONDS: Self = Self { unit_ms: 1000, from_now: false };
    pub(super) const UNIX_MILLISECONDS: Self = Self { unit_ms: 1, from_now: false };

    /// The clock that an option of `SET` names.
    pub(super) fn named(word: &[u8]) -> Option<Self> {
        [
            ("ex", Self::SECONDS),
            ("px", Self::MILLISECONDS),
            ("exat", Self::UNIX_SECONDS),
            ("pxat", Self::UNIX_MILLISECONDS),
        ]
        .into_iter()
        .find_map(|(name, clock)| word.is(name).then_some(clock))
    }

    pub(super) fn positive_deadline(self, amount: &[u8], args: Args<'_>, now: i64) -> Result<i64> {
        match amount.integer()? {
            amount @ 1.. => self.deadline(amount, args, now),
            _ => Err(invalid_time(args)),
        }
    }

    pub(super) fn deadline(self, amount: i64, args: Args<'_>, now: i64) -> Result<i64> {
        amount
            .checked_mul(self.unit_ms)
            .and_then(|ms| ms.checked_add(self.origin(now)))
            .ok_or_else(|| invalid_time(args))
    }

    /// A deadline as this clock states it, in whole units.
    pub(super) fn rounded_up(self, deadline: i64, now: i64) -> i64 {
        (deadline - self.origin(now) + self.unit_ms - 1) / self.unit_ms
    }

    fn origin(self, now: i64) -> i64 {
        if self.from_now { now } else { 0 }
    }
}

pub(super) fn invalid_time(args: Args<'_>) -> Error {
    format!("ERR invalid expire time in '{}' command", name_of(args)).into()
}

fn expire(call: &mut Call<'_>, args: Args<'_>, clock: Clock) -> Result {
    const CONDITIONS: [&str; 4] = ["nx", "xx", "gt", "lt"];
    let options = &args[3..];
    if let Some(unknown) = options.iter().find(|word| !CONDITIONS.iter().any(|condition| word.is(condition))) {
        return Err(format!("ERR Unsupported option {}", unknown.quoted()).into());
    }
    let [nx, xx, gt, lt] = CONDITIONS.map(|condition| options.iter().any(|word| word.is(condition)));
    if nx && (xx || gt || lt) {
        return Err("ERR NX and XX, GT or LT options at the same time are not compatible".into());
    }
    if gt && lt {
        return Err("ERR GT and LT options at the same time are not compatible".into());
    }
    let deadline = clock.deadline(args[2].integer()?, args, call.keyspace.now())?;
    let mut slot = call.slot(args, 1);
    let refused = match slot.deadline() {
        None => !slot.exists() || xx || gt,
        Some(old) => nx || (gt && deadline <= old) || (lt && deadline >= old),
    };
    if !refused {
        slot.expire_at(deadline);
        state_deadline(call, args[1], deadline);
    }
    call.reply.count((!refused).into());
    Ok(())
}

/// States the effect of giving a key a deadline, which has deleted the key if that time had come.
pub(super) fn state_deadline(call: &mut Call<'_>, key: &[u8], deadline: i64) {
    if deadline <= call.keyspace.expiry_time() {
        call.effects.command("DEL").word(key);
    } else {
        call.effects.command("PEXPIREAT").word(key).integer(deadline);
    }
}

fn ttl(call: &mut Call<'_>, args: Args<'_>, clock: Clock) -> Result {
    let (key, origin) = (call.key(args, 1), clock.origin(call.keyspace.now()));
    call.reply.integer(match call.keyspace.inspect(key).map(Entry::deadline) {
        None => -2,
        Some(None) => -1,
        Some(Some(deadline)) => (deadline - origin).saturating_add(clock.unit_ms / 2) / clock.unit_ms,
    });
    Ok(())
}

fn persist(call: &mut Call<'_>, args: Args<'_>) -> Result {
    let had_deadline = call.slot(args, 1).persist();
    call.reply.count(had_deadline.into());
    Ok(())
}
