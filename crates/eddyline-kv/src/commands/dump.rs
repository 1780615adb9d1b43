//! `DUMP` and `RESTORE`, which carry one value between servers.

use crate::call::{Arg, Args, Call};
use crate::error::{Error, Result};
use crate::keyspace::{Class, Usage};
use crate::rdb::payload;
use crate::table::{Command, GROW, Keys, READ};

pub(super) const COMMANDS: &[Command] =
    &[Command::new("dump", 2, READ, Keys::ONE, dump), Command::new("restore", -4, GROW, Keys::ONE, restore)];

fn dump(call: &mut Call<'_>, args: Args<'_>) -> Result {
    let key = call.key(args, 1);
    call.reply.optional_bulk(call.keyspace.read(key).map(payload::write_value));
    Ok(())
}

#[derive(Debug, Default)]
struct Options {
    replaces: bool,
    is_absolute: bool,
    usage: Option<Usage>,
}

impl Options {
    fn parse(mut words: Args<'_>) -> Result<Self> {
        let mut options = Self::default();
        while let Some(word) = words.split_off_first() {
            if word.is("replace") {
                options.replaces = true;
            } else if word.is("absttl") {
                options.is_absolute = true;
            } else if word.is("idletime") && !matches!(options.usage, Some(Usage::Frequency(_))) {
                let seconds = words.split_off_first().ok_or(Error::SYNTAX)?.integer()?.try_into();
                options.usage =
                    Some(Usage::IdleSeconds(seconds.map_err(|_| "ERR Invalid IDLETIME value, must be >= 0")?));
            } else if word.is("freq") && !matches!(options.usage, Some(Usage::IdleSeconds(_))) {
                let frequency = words.split_off_first().ok_or(Error::SYNTAX)?.integer()?.try_into();
                let frequency = frequency.map_err(|_| "ERR Invalid FREQ value, must be >= 0 and <= 255")?;
                options.usage = Some(Usage::Frequency(frequency));
            } else {
                return Err(Error::SYNTAX);
            }
        }
        Ok(options)
    }
}

fn restore(call: &mut Call<'_>, args: Args<'_>) -> Result {
    let (key, options) = (call.key(args, 1), Options::parse(&args[4..])?);
    if !options.replaces && call.keyspace.slot(key).exists() {
        return Err("BUSYKEY Target key name already exists.".into());
    }
    let deadline = match args[2].integer()? {
        ..0 => return Err("ERR Invalid TTL value, must be >= 0".into()),
        0 => None,
        deadline if options.is_absolute => Some(deadline),
        ttl => Some(ttl.checked_add(call.keyspace.now()).ok_or("ERR invalid expire time in 'restore' command")?),
    };
    let mut entry = payload::read_value(args[3], call.keyspace)?;
    if deadline.is_some_and(|deadline| deadline < call.keyspace.expiry_time()) {
        if call.keyspace.slot(key).delete() {
            call.effects.command("DEL").word(key.name);
        }
    } else {
        entry.set_deadline(deadline);
        let mut slot = call.keyspace.slot(key);
        slot.adopt(entry);
        slot.set_usage(options.usage);
        slot.changed(Class::Generic, "restore");
        if let (Some(deadline), false) = (deadline, options.is_absolute) {
            call.effects.command("RESTORE").word(key.name).integer(deadline).words(&args[3..]).word("ABSTTL");
        }
    }
    call.reply.ok();
    Ok(())
}
