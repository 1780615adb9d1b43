//! `XGROUP` and `XACK`.

use super::ids::{parse_id, parse_ids, parse_limit};
use super::{no_group, subcommand_syntax};
use crate::call::{Arg, Args, Call};
use crate::error::{Error, Result};
use crate::keyspace::Edit;
use crate::value::Object;
use crate::value::stream::{Group, Id, Log, Stream};

const NO_KEY: Error = Error::fixed(
    "ERR The XGROUP subcommand requires the key to exist. \
     Note that for CREATE you may want to use the MKSTREAM option to create an empty stream automatically.",
);

/// The options of `XGROUP CREATE` and `XGROUP SETID`.
#[derive(Default)]
struct Options {
    creates_stream: bool,
    entries_read: Option<u64>,
}

impl Options {
    fn parse(args: Args<'_>, takes_mkstream: bool) -> Result<Self> {
        let (mut options, mut words) = (Self::default(), args[5..].iter());
        while let Some(word) = words.next() {
            if takes_mkstream && word.is("mkstream") {
                options.creates_stream = true;
                continue;
            }
            let count = words.next().filter(|_| word.is("entriesread")).ok_or_else(|| subcommand_syntax(args))?;
            options.entries_read = match count.integer()? {
                ..-1 => return Err("ERR value for ENTRIESREAD must be positive or -1".into()),
                count => count.try_into().ok(),
            };
        }
        Ok(options)
    }
}

pub(super) fn create(call: &mut Call<'_>, args: Args<'_>) -> Result {
    let (options, key) = (Options::parse(args, true)?, call.key(args, 2));
    let slot = call.keyspace.slot(key);
    let last_id = slot.entry().map(Stream::of).transpose()?.map(|stream| stream.log.last_id);
    let last_id = last_id.or(options.creates_stream.then_some(Id::ZERO)).ok_or(NO_KEY)?;
    if args.len() > 8 {
        return Err(subcommand_syntax(args));
    }
    let id = if args[4] == b"$" { last_id } else { parse_id(args[4])? };
    let mut stream = slot.edit_or_create::<Stream>()?;
    if !stream.add_group(args[3], id, options.entries_read) {
        return Err("BUSYGROUP Consumer Group name already exists".into());
    }
    stream.changed("xgroup-create");
    call.reply.ok();
    Ok(())
}

pub(super) fn destroy(call: &mut Call<'_>, args: Args<'_>) -> Result {
    let key = call.key(args, 2);
    let mut stream: Edit<'_, Stream> = call.keyspace.slot(key).edit()?.ok_or(NO_KEY)?;
    let existed = stream.remove_group(args[3]);
    if existed {
        stream.changed("xgroup-destroy");
    }
    call.reply.count(existed.into());
    Ok(())
}

/// Changes the group that a subcommand names, and reports `event` unless `change` returns `None`.
fn edit_group<R>(
    call: &mut Call<'_>,
    args: Args<'_>,
    event: &'static str,
    change: impl FnOnce(&mut Group, &Log) -> Result<Option<R>>,
) -> Result<Option<R>> {
    let mut stream = call.slot(args, 2).edit::<Stream>()?.ok_or(NO_KEY)?;
    let outcome = stream.edit_group(args[3], change).ok_or_else(|| no_group(args[2], args[3]))??;
    if outcome.is_some() {
        stream.changed(event);
    }
    Ok(outcome)
}

pub(super) fn set_id(call: &mut Call<'_>, args: Args<'_>) -> Result {
    let options = Options::parse(args, false)?;
    edit_group(call, args, "xgroup-setid", |group, log| {
        if args.len() > 7 {
            return Err(subcommand_syntax(args));
        }
        group.last_id = if args[4] == b"$" { log.last_id } else { parse_limit(args[4], 0)? };
        group.entries_read = options.entries_read;
        Ok(Some(()))
    })?;
    call.reply.ok();
    Ok(())
}

pub(super) fn create_consumer(call: &mut Call<'_>, args: Args<'_>) -> Result {
    let (name, now) = (args[4], call.keyspace.now());
    let created = edit_group(call, args, "xgroup-createconsumer", |group, _| {
        Ok(group.find_consumer(name).is_none().then(|| group.add_consumer(name, now)))
    })?;
    call.reply.count(created.is_some().into());
    Ok(())
}

pub(super) fn delete_consumer(call: &mut Call<'_>, args: Args<'_>) -> Result {
    let pending = edit_group(call, args, "xgroup-delconsumer", |group, _| Ok(group.remove_consumer(args[4])))?;
    call.reply.count(pending.unwrap_or(0));
    Ok(())
}

pub(super) fn xack(call: &mut Call<'_>, args: Args<'_>) -> Result {
    let acknowledge = |group: &mut Group, _: &Log| {
        parse_ids(&args[3..]).map(|ids| ids.into_iter().filter(|&id| group.acknowledge(id)).count())
    };
    let count = call.slot(args, 1).edit::<Stream>()?.and_then(|mut stream| stream.edit_group(args[2], acknowledge));
    let count = count.transpose()?.unwrap_or(0);
    if count > 0 {
        call.effects.count_change().command("XACK").words(&args[1..]);
    }
    call.reply.count(count);
    Ok(())
}
