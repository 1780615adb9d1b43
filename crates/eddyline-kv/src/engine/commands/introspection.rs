//! `COMMAND` and every `HELP`: the command table, as clients read it.

use super::key_specifications::key_specifications;
use crate::call::{Arg, Args};
use crate::catalog::{Argument, Categories, Documentation, Shape};
use crate::engine::context::{Context, Entry, Index, ServerCommand};
use crate::error::{Error, Result};
use crate::glob;
use crate::resp::Writer;
use crate::table::{Command, Flags, Keys};

pub(super) const COMMANDS: &[ServerCommand] = &[
    Command::server("command", -1, Flags::empty(), info),
    Command::server("command|count", 2, Flags::empty(), count),
    Command::server("command|docs", -2, Flags::empty(), docs),
    Command::server("command|getkeys", -3, Flags::empty(), |context, args| get_keys(context, args, false)),
    Command::server("command|getkeysandflags", -3, Flags::empty(), |context, args| get_keys(context, args, true)),
    Command::server("command|info", -2, Flags::empty(), info),
    Command::server("command|list", -2, Flags::empty(), list),
];

/// The flags that Redis does not report.
const PRIVATE: Flags = Flags::ALLOW_SUBSCRIBED.union(Flags::NOT_QUEUED).union(Flags::MAY_REPLICATE);

pub(super) fn help(context: &mut Context<'_>, args: Args<'_>) -> Result {
    let container = context.commands.top_level(args[0]).expect("it has just been dispatched");
    let name = container.command.name.to_uppercase();
    let mut lines = vec![format!("{name} <subcommand> [<arg> [value] [opt] ...]. Subcommands are:")];
    for subcommand in context.commands.subcommands(container) {
        let documentation = documentation(subcommand);
        let usage = format!("{} {}", subcommand.command.name[name.len() + 1..].to_uppercase(), documentation.usage());
        lines.extend([usage.trim_end().to_owned(), format!("    {}", documentation.summary)]);
    }
    context.reply.array(lines.len());
    lines.iter().for_each(|line| context.reply.simple(line));
    Ok(())
}

fn documentation(entry: &Entry) -> Documentation {
    Documentation::of(entry.command.name).unwrap_or_default()
}

fn top_level(commands: &Index) -> impl Iterator<Item = &Entry> {
    commands.entries.iter().filter(|entry| !entry.command.name.contains('|'))
}

fn count(context: &mut Context<'_>, _: Args<'_>) -> Result {
    context.reply.count(top_level(context.commands).count());
    Ok(())
}

/// The commands that are named after the subcommand, or all if none is.
fn named<'a>(commands: &'a Index, args: Args<'_>) -> Result<Vec<Option<&'a Entry>>> {
    let find = |name: &&[u8]| commands.entries.iter().find(|entry| name.is(entry.command.name));
    match args.len().saturating_sub(2) {
        0 => Ok(top_level(commands).map(Some).collect()),
        // A few bytes can ask for kilobytes.
        1..=10_000 => Ok(args[2..].iter().map(find).collect()),
        _ => Err("ERR too many command names".into()),
    }
}

fn info(context: &mut Context<'_>, args: Args<'_>) -> Result {
    let entries = named(context.commands, args)?;
    context.reply.array(entries.len());
    for entry in entries {
        match entry {
            Some(entry) => describe(context.commands, entry, context.reply),
            None => context.reply.null(),
        }
    }
    Ok(())
}

pub(super) fn write_statuses(reply: &mut Writer, words: impl Iterator<Item: AsRef<[u8]>>) {
    let words: Vec<_> = words.collect();
    reply.set(words.len());
    words.iter().for_each(|word| reply.simple(word));
}

fn describe(commands: &Index, entry: &Entry, reply: &mut Writer) {
    let Command { name, arity, flags, keys, .. } = entry.command;
    let (positions, has_movable_keys): ([i64; 3], _) = match keys {
        Keys::None => ([0, 0, 0], false),
        Keys::Range { first, last, step } => ([first.into(), last.into(), step.into()], false),
        Keys::DestinationAndCounted | Keys::SourceAndStore(_) => ([1, 1, 1], true),
        Keys::Migrated => ([3, 3, 1], true),
        _ => ([0, 0, 0], true),
    };
    reply.array(10);
    reply.bulk(name);
    reply.integer(arity.into());
    let flags = (flags - PRIVATE).iter_names().map(|(name, _)| name.to_lowercase());
    write_statuses(reply, flags.chain(has_movable_keys.then(|| "movablekeys".to_owned())));
    positions.into_iter().for_each(|position| reply.integer(position));
    write_statuses(reply, entry.profile.categories.names().map(|category| format!("@{category}")));
    // Tips serve the clients of a cluster.
    reply.set(0);
    let specifications = key_specifications(entry);
    reply.set(specifications.len());
    specifications.into_iter().for_each(|specification| specification.write(reply));
    reply.array(commands.subcommands(entry).len());
    commands.subcommands(entry).for_each(|subcommand| describe(commands, subcommand, reply));
}

fn docs(context: &mut Context<'_>, args: Args<'_>) -> Result {
    let entries: Vec<_> = named(context.commands, args)?.into_iter().flatten().collect();
    document(context.commands, &entries, context.reply);
    Ok(())
}

fn document(commands: &Index, entries: &[&Entry], reply: &mut Writer) {
    reply.map(entries.len());
    for entry in entries {
        let documentation = documentation(entry);
        let (arguments, subcommands) = (documentation.arguments(), commands.subcommands(entry).collect::<Vec<_>>());
        reply.bulk(entry.command.name);
        reply.map(2 + usize::from(!arguments.is_empty()) + usize::from(!subcommands.is_empty()));
        ["summary", documentation.summary, "group", documentation.group].iter().for_each(|word| reply.bulk(word));
        if !arguments.is_empty() {
            write_arguments(&arguments, reply);
        }
        if !subcommands.is_empty() {
            reply.bulk("subcommands");
            document(commands, &subcommands, reply);
        }
    }
}

fn write_arguments(arguments: &[Argument], reply: &mut Writer) {
    reply.bulk("arguments");
    reply.array(arguments.len());
    for argument in arguments {
        let (kind, parts) = match &argument.shape {
            Shape::Token => ("pure-token", None),
            Shape::Value(kind) => (*kind, None),
            Shape::Choice(parts) => ("oneof", Some(parts)),
            Shape::Group(parts) => ("block", Some(parts)),
        };
        let flags = [
            ("optional", argument.is_optional),
            ("multiple", argument.is_repeated),
            ("multiple_token", argument.repeats_token),
        ];
        reply.map(3 + usize::from(argument.token.is_some()) + usize::from(parts.is_some()));
        ["name", &argument.name, "type", kind].iter().for_each(|word| reply.bulk(word));
        argument.token.iter().flat_map(|token| ["token", token]).for_each(|word| reply.bulk(word));
        reply.bulk("flags");
        write_statuses(reply, flags.iter().filter(|(_, is_set)| *is_set).map(|(name, _)| name));
        if let Some(parts) = parts {
            write_arguments(parts, reply);
        }
    }
}

fn list(context: &mut Context<'_>, args: Args<'_>) -> Result {
    let mut entries: Vec<_> = context.commands.entries.iter().collect();
    match args[2..] {
        [] => {}
        [by, kind, _] if by.is("filterby") && kind.is("module") => entries.clear(),
        [by, kind, name] if by.is("filterby") && kind.is("aclcat") => {
            let category = Categories::named(&name.quoted()).unwrap_or_default();
            entries.retain(|entry| entry.profile.categories.intersects(category));
        }
        [by, kind, pattern] if by.is("filterby") && kind.is("pattern") => {
            let pattern = pattern.to_ascii_lowercase();
            entries.retain(|entry| glob::matches(&pattern, entry.command.name.as_bytes()));
        }
        _ => return Err(Error::SYNTAX),
    }
    context.reply.bulks(entries.iter().map(|entry| entry.command.name));
    Ok(())
}

fn get_keys(context: &mut Context<'_>, args: Args<'_>, with_flags: bool) -> Result {
    let args = &args[2..];
    let entry = context.commands.find(args).ok_or("ERR Invalid command specified")?;
    if matches!(entry.command.keys, Keys::None) {
        return Err("ERR The command has no key arguments".into());
    }
    if !entry.command.accepts(args.len()) {
        return Err("ERR Invalid number of arguments specified for command".into());
    }
    let keys: Vec<_> = entry.profile.keys(args).ok_or("ERR Invalid arguments specified for command")?.collect();
    context.reply.array(keys.len());
    for (key, usage) in keys {
        if with_flags {
            context.reply.array(2);
            context.reply.bulk(key);
            write_statuses(context.reply, usage.names());
        } else {
            context.reply.bulk(key);
        }
    }
    Ok(())
}
