//! `ACL`, and the check of a password.

use super::ADMIN;
use crate::acl::{BadRule, DEFAULT_USER, Selector, User, Users};
use crate::call::{Arg, Args};
use crate::catalog::Categories;
use crate::engine::context::{Context, ServerCommand};
use crate::engine::dispatch::{explain, log_refusal};
use crate::engine::node::access::Reason;
use crate::engine::session::Login;
use crate::error::{Error, Result};
use crate::number::hexadecimal;
use crate::resp::Writer;
use crate::table::{Command, Flags};

pub(super) const COMMANDS: &[ServerCommand] = &[
    Command::server("acl|cat", -2, Flags::NOSCRIPT, categories),
    Command::server("acl|deluser", -3, ADMIN, delete_users),
    Command::server("acl|dryrun", -4, ADMIN, dry_run),
    Command::server("acl|genpass", -2, Flags::NOSCRIPT, generate_password),
    Command::server("acl|getuser", 3, ADMIN, get_user),
    Command::server("acl|list", 2, ADMIN, |context, _| list(context, User::line)),
    Command::server("acl|load", 2, ADMIN, load),
    Command::server("acl|log", -2, ADMIN, log),
    Command::server("acl|save", 2, ADMIN, save),
    Command::server("acl|setuser", -3, ADMIN, set_user),
    Command::server("acl|users", 2, ADMIN, |context, _| list(context, |user| user.name.clone())),
    Command::server("acl|whoami", 2, Flags::NOSCRIPT, who_am_i),
];

/// Makes the client the user `name`, for the command `command`. If that fails, it stays who it was.
pub(super) fn authenticate(context: &mut Context<'_>, command: &[u8], name: &[u8], password: &[u8]) -> Result {
    let Some(user) = context.node.config.users.get(name).filter(|user| user.accepts(password)) else {
        log_refusal(context, Reason::Auth, command, name);
        return Err("WRONGPASS invalid username-password pair or user is disabled.".into());
    };
    context.session.login = Login::new(user.clone(), true);
    Ok(())
}

/// Changes the users, and with them the rights of every client.
fn change_users<T>(context: &mut Context<'_>, change: impl FnOnce(&mut Users) -> T) -> T {
    let outcome = context.node.config.change_users(change);
    context.node.refresh_logins(context.session);
    outcome
}

/// Applies all the rules or none.
fn set_user(context: &mut Context<'_>, args: Args<'_>) -> Result {
    let all_channels = context.node.config.new_users_have_all_channels();
    let name = str::from_utf8(args[2]).map_err(|_| "ERR Usernames must be UTF-8")?;
    let mut user = match context.node.config.users.get(args[2]) {
        Some(user) => User::clone(user),
        None => User::new(name, all_channels).map_err(|problem| format!("ERR {problem}"))?,
    };
    user.apply(&args[3..], all_channels).map_err(|bad| match bad {
        BadRule::Refused(rule, problem) => format!("ERR Error in ACL SETUSER modifier '{rule}': {problem}"),
        BadRule::Unclosed(start) => format!("ERR Unmatched parenthesis in acl selector starting at '{start}'."),
    })?;
    change_users(context, |users| users.insert(user));
    context.reply.ok();
    Ok(())
}

fn delete_users(context: &mut Context<'_>, args: Args<'_>) -> Result {
    if args[2..].contains(&DEFAULT_USER.as_bytes()) {
        return Err("ERR The 'default' user cannot be removed".into());
    }
    let deleted = change_users(context, |users| args[2..].iter().filter(|name| users.remove(name)).count());
    context.reply.count(deleted);
    Ok(())
}

fn require_file(context: &Context<'_>) -> Result {
    if context.node.config.acl_file.is_empty() {
        return Err(
            "ERR This Redis instance is not configured to use an ACL file. Start it with `aclfile`, or keep the \
            users in its settings file with CONFIG REWRITE."
                .into(),
        );
    }
    Ok(())
}

fn load(context: &mut Context<'_>, _: Args<'_>) -> Result {
    require_file(context)?;
    let loaded = context.node.config.read_acl_file().map_err(|error| format!("ERR {error}. No user was changed."))?;
    change_users(context, |users| *users = loaded);
    context.reply.ok();
    Ok(())
}

fn save(context: &mut Context<'_>, _: Args<'_>) -> Result {
    require_file(context)?;
    context.node.config.write_acl_file().map_err(|error| format!("ERR cannot write the ACL file: {error}"))?;
    context.reply.ok();
    Ok(())
}

fn list(context: &mut Context<'_>, show: fn(&User) -> String) -> Result {
    context.reply.bulks(context.node.config.users.all().into_iter().map(show));
    Ok(())
}

fn who_am_i(context: &mut Context<'_>, _: Args<'_>) -> Result {
    context.reply.bulk(&context.session.login.user.name);
    Ok(())
}

fn get_user(context: &mut Context<'_>, args: Args<'_>) -> Result {
    let reply = &mut *context.reply;
    let Some(user) = context.node.config.users.get(args[2]) else {
        reply.null();
        return Ok(());
    };
    reply.map(6);
    reply.bulk("flags");
    reply.set(user.flags().len());
    user.flags().iter().for_each(|flag| reply.bulk(flag));
    reply.bulk("passwords");
    reply.bulks(user.password_hashes());
    describe_selector(&user.selectors()[0], reply);
    reply.bulk("selectors");
    reply.array(user.selectors().len() - 1);
    for selector in &user.selectors()[1..] {
        reply.map(3);
        describe_selector(selector, reply);
    }
    Ok(())
}

fn describe_selector(selector: &Selector, reply: &mut Writer) {
    let parts = [selector.command_rules(), selector.key_rules(), selector.channel_rules()];
    for (name, rules) in ["commands", "keys", "channels"].iter().zip(parts) {
        reply.bulk(name);
        reply.bulk(rules.join(" "));
    }
}

fn dry_run(context: &mut Context<'_>, args: Args<'_>) -> Result {
    let user =
        context.node.config.users.get(args[2]).ok_or_else(|| format!("ERR User '{}' not found", args[2].quoted()))?;
    let words = &args[3..];
    let entry = context.commands.find(words).ok_or_else(|| format!("ERR Command '{}' not found", words[0].quoted()))?;
    if !entry.command.accepts(words.len()) {
        return Err(format!("ERR wrong number of arguments for '{}' command", entry.command.name).into());
    }
    match user.check(&entry.profile, words) {
        Ok(()) => context.reply.ok(),
        Err(denial) => context.reply.bulk(explain(&user.name, entry.command.name, denial)),
    }
    Ok(())
}

/// The one optional argument of a subcommand.
fn optional<'a>(args: Args<'a>) -> Result<Option<&'a [u8]>> {
    if args.len() > 3 { Err(Error::too_many_arguments(args)) } else { Ok(args.get(2).copied()) }
}

fn categories(context: &mut Context<'_>, args: Args<'_>) -> Result {
    let Some(name) = optional(args)? else {
        context.reply.bulks(Categories::all().names().collect::<Vec<_>>());
        return Ok(());
    };
    let category =
        Categories::named(&name.quoted()).ok_or_else(|| format!("ERR Unknown category '{}'", name.quoted()))?;
    let members = context.commands.entries.iter().filter(|entry| entry.profile.categories.contains(category));
    context.reply.bulks(members.map(|entry| entry.command.name).collect::<Vec<_>>());
    Ok(())
}

fn generate_password(context: &mut Context<'_>, args: Args<'_>) -> Result {
    let bits @ 1..=4096 = optional(args)?.map_or(Ok(256), Arg::integer)? else {
        return Err(
            "ERR ACL GENPASS argument must be the number of bits for the output password, a positive number up \
            to 4096"
                .into(),
        );
    };
    let mut bytes = vec![0; (bits as usize).div_ceil(8)];
    getrandom::fill(&mut bytes).map_err(|error| format!("ERR the system gives no random numbers: {error}"))?;
    context.reply.bulk(&hexadecimal(&bytes)[..(bits as usize).div_ceil(4)]);
    Ok(())
}

fn log(context: &mut Context<'_>, args: Args<'_>) -> Result {
    let (records, reply) = (&mut context.node.access_log.records, &mut *context.reply);
    let count = match optional(args)? {
        Some(word) if word.is("reset") => {
            records.clear();
            reply.ok();
            return Ok(());
        }
        count => count.map_or(Ok(10), Arg::integer)?.max(0) as usize,
    };
    reply.array(count.min(records.len()));
    for record in records.iter().take(count) {
        let refusal = &record.refusal;
        reply.map(10);
        reply.bulk("count");
        reply.count(record.count);
        let reason = ["auth", "command", "key", "channel"][refusal.reason as usize];
        ["reason", reason, "context", refusal.context, "object"].iter().for_each(|word| reply.bulk(word));
        [&refusal.object[..], b"username", &refusal.user, b"age-seconds"].iter().for_each(|word| reply.bulk(word));
        reply.double(context.node.now.saturating_sub(record.updated_at).as_millis() as f64 / 1000.0);
        ["client-info", &record.client, "entry-id"].iter().for_each(|word| reply.bulk(word));
        reply.count(record.id);
        for (name, time) in [("timestamp-created", record.created_at), ("timestamp-last-updated", record.updated_at)] {
            reply.bulk(name);
            reply.count(time.as_millis() as usize);
        }
    }
    Ok(())
}
