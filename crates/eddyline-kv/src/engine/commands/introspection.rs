//! `COMMAND` and every `HELP`: the command table, as clients read it.

use crate::call::{Arg, Args};
use crate::engine::context::{Context, Entry, Index, ServerCommand};
use crate::error::{Error, Result};
use crate::glob;
use crate::resp::Writer;
use crate::table::{Command, Flags, Keys};

pub(super) const COMMANDS: &[ServerCommand] = &[
    Command::server("command", -1, Flags::empty(), info),
    Command::server("command|info", -2, Flags::empty(), info),
    Command::server("command|count", 2, Flags::empty(), count),
    Command::server("command|list", -2, Flags::empty(), list),
    Command::server("command|getkeys", -3, Flags::empty(), get_keys),
];

/// The flags that Redis does not report.
const PRIVATE: Flags = Flags::ALLOW_SUBSCRIBED.union(Flags::NOT_QUEUED).union(Flags::MAY_REPLICATE);

pub(super) fn help(context: &mut Context<'_>, args: Args<'_>) -> Result {
    let container = context.commands.top_level(args[0]).expect("it has just been dispatched");
    let name = container.command.name.to_uppercase();
    context.reply.array(context.commands.subcommands(container).len() + 1);
    context.reply.simple(format!("{name} <subcommand> [<arg> [value] [opt] ...]. Subcommands are:"));
    context
        .commands
        .subcommands(container)
        .for_each(|sub| context.reply.simple(sub.command.name[name.len() + 1..].to_uppercase()));
    Ok(())
}

fn top_level(commands: &Index) -> impl Iterator<Item = &Entry> {
    commands.entries.iter().filter(|entry| !entry.command.name.contains('|'))
}

fn count(context: &mut Context<'_>, _: Args<'_>) -> Result {
    context.reply.count(top_level(context.commands).count());
    Ok(())
}

fn info(context: &mut Context<'_>, args: Args<'_>) -> Result {
    let named = |name: &&[u8]| context.commands.entries.iter().find(|entry| name.is(entry.command.name));
    let entries: Vec<_> = match args {
        [_] | [_, _] => top_level(context.commands).map(Some).collect(),
        _ => args[2..].iter().map(named).collect(),
    };
    context.reply.array(entries.len());
    for entry in entries {
        match entry {
            Some(entry) => describe(context.commands, entry, context.reply),
            None => context.reply.null(),
        }
    }
    Ok(())
}

fn describe(commands: &Index, entry: &Entry, reply: &mut Writer) {
    let Command { name, arity, flags, keys, .. } = entry.command;
    let mut flags: Vec<_> = (flags - PRIVATE).iter_names().map(|(name, _)| name.to_lowercase()).collect();
    if matches!(keys, Keys::Counted(_) | Keys::DestinationAndCounted | Keys::Streams) {
        flags.push("movablekeys".to_owned());
    }
    let positions: [i64; 3] = match keys {
        Keys::Range { first, last, step } => [first.into(), last.into(), step.into()],
        Keys::DestinationAndCounted => [1, 1, 1],
        Keys::None | Keys::Counted(_) | Keys::Streams => [0, 0, 0],
    };
    let statuses = |reply: &mut Writer, words: Vec<String>| {
        reply.set(words.len());
        words.iter().for_each(|word| reply.simple(word));
    };
    reply.array(10);
    reply.bulk(name);
    reply.integer(arity.into());
    statuses(reply, flags);
    positions.into_iter().for_each(|position| reply.integer(position));
    statuses(reply, categories(entry).map(|category| format!("@{category}")).collect());
    // Tips and key specifications serve cluster clients.
    reply.set(0);
    reply.set(0);
    reply.array(commands.subcommands(entry).len());
    commands.subcommands(entry).for_each(|subcommand| describe(commands, subcommand, reply));
}

fn categories(entry: &Entry) -> impl Iterator<Item = &'static str> {
    let flags = entry.command.flags;
    let when = |flag, category| flags.contains(flag).then_some(category);
    let speed = when(Flags::FAST, "fast").or(Some("slow"));
    let access = when(Flags::WRITE, "write").or(when(Flags::READONLY, "read"));
    [access, Some(entry.category), speed, when(Flags::BLOCKING, "blocking")].into_iter().flatten()
}

fn list(context: &mut Context<'_>, args: Args<'_>) -> Result {
    let wanted: &dyn Fn(&Entry) -> bool = match &args[2..] {
        [] => &|_| true,
        [by, kind, _] if by.is("filterby") && kind.is("module") => &|_| false,
        [by, kind, _] if by.is("filterby") && kind.is("aclcat") => &|entry| categories(entry).any(|it| args[4].is(it)),
        [by, kind, _] if by.is("filterby") && kind.is("pattern") => {
            &|entry| glob::matches(&args[4].to_ascii_lowercase(), entry.command.name.as_bytes())
        }
        _ => return Err(Error::SYNTAX),
    };
    let names: Vec<_> =
        context.commands.entries.iter().filter(|entry| wanted(entry)).map(|entry| entry.command.name).collect();
    context.reply.bulks(names);
    Ok(())
}

fn get_keys(context: &mut Context<'_>, args: Args<'_>) -> Result {
    let args = &args[2..];
    let command = context.commands.find(args).ok_or("ERR Invalid command specified")?.command;
    if command.keys == Keys::None {
        return Err("ERR The command has no key arguments".into());
    }
    if !command.accepts(args.len()) {
        return Err("ERR Invalid number of arguments specified for command".into());
    }
    context.reply.bulks(command.keys.find(args).ok_or("ERR Invalid arguments specified for command")?);
    Ok(())
}
