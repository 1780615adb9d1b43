//! `FUNCTION` and `FCALL`. A function runs just as a script does.

use super::databases::is_flush_mode;
use super::scripting::{RUNS_SCRIPT, kill, operands, start_script};
use crate::call::{Arg, Args};
use crate::engine::context::{Context, ServerCommand};
use crate::engine::node::scripts::READ_ONLY_SCRIPT;
use crate::error::{Error, Result};
use crate::glob;
use crate::rdb::payload;
use crate::resp::Writer;
use crate::script::{Dialect, Libraries, Library};
use crate::table::{Command, Flags, GROW, Keys, WRITE};

const WHILE_BUSY: Flags = Flags::NOSCRIPT.union(Flags::ALLOW_BUSY);

pub(super) const COMMANDS: &[ServerCommand] = &[
    Command::server("fcall", -3, RUNS_SCRIPT, fcall::<false>).keys(Keys::Counted(2)),
    Command::server("fcall_ro", -3, READ_ONLY_SCRIPT, fcall::<true>).keys(Keys::Counted(2)),
    Command::server("function|delete", 3, WRITE, delete).with(Flags::NOSCRIPT),
    Command::server("function|dump", 2, Flags::NOSCRIPT, dump),
    Command::server("function|flush", -2, WRITE, flush).with(Flags::NOSCRIPT),
    Command::server("function|kill", 2, WHILE_BUSY, |context, _| kill(context, Dialect::Functions)),
    Command::server("function|list", -2, Flags::NOSCRIPT, list),
    Command::server("function|load", -3, GROW, load).with(Flags::NOSCRIPT),
    Command::server("function|restore", -3, GROW, restore).with(Flags::NOSCRIPT),
    Command::server("function|stats", 2, WHILE_BUSY, stats),
];

fn fcall<const READ_ONLY: bool>(context: &mut Context<'_>, args: Args<'_>) -> Result {
    let function = context.node.scripts.libraries.function(args[1]).ok_or("ERR Function not found")?;
    args[2].integer().map_err(|_| "ERR Bad number of keys provided")?;
    start_script(context, Dialect::Functions, function, args, operands(args)?, READ_ONLY)
}

/// Libraries are data, though no key holds them, so a command that has changed them is its own effect.
fn log_effect(context: &mut Context<'_>, args: Args<'_>) {
    let effect = context.store.effects.stating().count_change().command("FUNCTION");
    args[1..].iter().for_each(|word| _ = effect.word(word));
}

fn load(context: &mut Context<'_>, args: Args<'_>) -> Result {
    let (options, source) = (&args[2..args.len() - 1], args[args.len() - 1]);
    if let Some(option) = options.iter().find(|option| !option.is("replace")) {
        return Err(format!("ERR Unknown option given: {}", option.quoted()).into());
    }
    let (scripts, limit) = (&mut context.node.scripts, context.node.config.lua_memory_bytes);
    let library = scripts.load_library(source, limit)?;
    if options.is_empty() && scripts.libraries.contains(&library.name) {
        return Err(format!("ERR Library '{}' already exists", library.name).into());
    }
    context.reply.bulk(&library.name);
    scripts.libraries.insert(library, limit).map(|()| log_effect(context, args))
}

fn delete(context: &mut Context<'_>, args: Args<'_>) -> Result {
    if !context.node.scripts.libraries.remove(&String::from_utf8_lossy(args[2])) {
        return Err("ERR Library not found".into());
    }
    log_effect(context, args);
    context.reply.ok();
    Ok(())
}

fn flush(context: &mut Context<'_>, args: Args<'_>) -> Result {
    if args.len() > 3 {
        return Err(Error::too_many_arguments(args));
    }
    if !is_flush_mode(&args[2..]) {
        return Err("ERR FUNCTION FLUSH only supports SYNC|ASYNC option".into());
    }
    context.node.scripts.flush(Dialect::Functions);
    log_effect(context, args);
    context.reply.ok();
    Ok(())
}

fn dump(context: &mut Context<'_>, _: Args<'_>) -> Result {
    context.reply.bulk(payload::write_libraries(context.node.scripts.libraries.iter().map(|it| &it.source[..])));
    Ok(())
}

/// Restores all the libraries or none.
fn restore(context: &mut Context<'_>, args: Args<'_>) -> Result {
    let (scripts, limit) = (&mut context.node.scripts, context.node.config.lua_memory_bytes);
    let (mut libraries, may_replace) = match args[3..] {
        [] => (scripts.libraries.clone(), false),
        [policy] if policy.is("append") || policy.is("replace") => (scripts.libraries.clone(), policy.is("replace")),
        [policy] if policy.is("flush") => (Libraries::default(), false),
        [_] => return Err("ERR Wrong restore policy given, value should be either FLUSH, APPEND or REPLACE.".into()),
        _ => return Err(Error::too_many_arguments(args)),
    };
    let sources = payload::read_libraries(args[2], limit)?;
    let restored = sources.iter().map(|source| scripts.load_library(source, limit)).collect::<Result<Vec<_>>>()?;
    // A function may have moved from one library to another, so all that are replaced go first.
    restored.iter().filter(|_| may_replace).for_each(|library| _ = libraries.remove(&library.name));
    for library in restored {
        if libraries.contains(&library.name) {
            return Err(format!("ERR Library {} already exists", library.name).into());
        }
        libraries.insert(library, limit)?;
    }
    scripts.libraries = libraries;
    log_effect(context, args);
    context.reply.ok();
    Ok(())
}

fn list(context: &mut Context<'_>, args: Args<'_>) -> Result {
    let (mut words, mut with_code, mut pattern) = (&args[2..], false, None);
    while let Some(word) = words.split_off_first() {
        if word.is("withcode") && !with_code {
            with_code = true;
        } else if word.is("libraryname") && pattern.is_none() {
            pattern =
                Some(words.split_off_first().ok_or("ERR library name argument was not given")?.to_ascii_lowercase());
        } else {
            return Err(format!("ERR Unknown argument {}", word.quoted()).into());
        }
    }
    let is_wanted = |library: &&Library| {
        pattern.as_ref().is_none_or(|pattern| glob::matches(pattern, library.name.to_ascii_lowercase().as_bytes()))
    };
    let wanted: Vec<_> = context.node.scripts.libraries.iter().filter(is_wanted).collect();
    context.reply.array(wanted.len());
    wanted.into_iter().for_each(|library| describe(library, with_code, context.reply));
    Ok(())
}

fn describe(library: &Library, with_code: bool, reply: &mut Writer) {
    reply.map(3 + usize::from(with_code));
    ["library_name", &library.name, "engine", "LUA", "functions"].iter().for_each(|word| reply.bulk(word));
    reply.array(library.functions.len());
    for function in &library.functions {
        reply.map(3);
        ["name", &function.script.name, "description"].iter().for_each(|word| reply.bulk(word));
        reply.optional_bulk(function.description.as_ref());
        reply.bulk("flags");
        let flags = function.script.flags.unwrap_or_default();
        reply.set(flags.names().count());
        flags.names().for_each(|name| reply.simple(name));
    }
    if with_code {
        reply.bulk("library_code");
        reply.bulk(&library.source);
    }
}

fn stats(context: &mut Context<'_>, _: Args<'_>) -> Result {
    let (scripts, reply) = (&context.node.scripts, &mut *context.reply);
    reply.map(2);
    reply.bulk("running_script");
    match &scripts.overdue {
        None => reply.null(),
        Some(run) if run.dialect == Dialect::Scripts => return Err(scripts.busy_error()),
        Some(run) => {
            reply.map(3);
            ["name", &run.script.name, "command"].iter().for_each(|word| reply.bulk(word));
            reply.bulks(&run.command);
            reply.bulk("duration_ms");
            reply.count((context.node.clock)().saturating_sub(run.started_at).as_millis() as usize);
        }
    }
    reply.bulk("engines");
    reply.map(1);
    reply.bulk("LUA");
    reply.map(2);
    reply.bulk("libraries_count");
    reply.count(scripts.libraries.iter().len());
    reply.bulk("functions_count");
    reply.count(scripts.libraries.function_count());
    Ok(())
}
