//! `CLIENT TRACKING` and its relatives.

use std::collections::BTreeSet;
use std::ops::Bound;

use crate::call::{Arg, Args};
use crate::engine::context::{Context, ServerCommand};
use crate::engine::events;
use crate::engine::node::tracking::{Mode, Tracker};
use crate::engine::registry::cost_of;
use crate::error::{Error, Result};
use crate::table::{Command, Flags};

/// The most that one client's prefixes may take, with 64 bytes counted for each beside its length.
const MAX_PREFIX_BYTES: usize = 1 << 20;

pub(super) const COMMANDS: &[ServerCommand] = &[
    Command::server("client|tracking", -3, Flags::NOSCRIPT, tracking),
    Command::server("client|caching", 3, Flags::NOSCRIPT, caching),
    Command::server("client|getredir", 2, Flags::NOSCRIPT, get_redirect),
    Command::server("client|trackinginfo", 2, Flags::NOSCRIPT, info),
];

/// The words after `ON` or `OFF`.
#[derive(Default)]
struct Options<'a> {
    tracker: Tracker,
    prefixes: Vec<&'a [u8]>,
    broadcast: bool,
    opt_in: bool,
    opt_out: bool,
}

fn parse<'a>(context: &Context<'_>, mut words: Args<'a>) -> Result<Options<'a>> {
    let mut options = Options::default();
    while let Some(word) = words.split_off_first() {
        match word.to_ascii_lowercase().as_slice() {
            b"redirect" if let Some(id) = words.split_off_first() => {
                if options.tracker.redirect.is_some() {
                    return Err("ERR A client can only redirect to a single other client".into());
                }
                let id = id.integer()?;
                let client =
                    context.node.clients.with_id(id).ok_or("ERR The client ID you want redirect to does not exist")?;
                options.tracker.redirect = Some((client, id as u64));
            }
            b"prefix" if let Some(prefix) = words.split_off_first() => options.prefixes.push(prefix),
            b"bcast" => options.broadcast = true,
            b"optin" => options.opt_in = true,
            b"optout" => options.opt_out = true,
            b"noloop" => options.tracker.is_no_loop = true,
            _ => return Err(Error::SYNTAX),
        }
    }
    Ok(options)
}

fn tracking(context: &mut Context<'_>, args: Args<'_>) -> Result {
    let options = parse(context, &args[3..])?;
    if args[2].is("on") {
        start(context, options)?;
    } else if args[2].is("off") {
        context.stop_tracking();
    } else {
        return Err(Error::SYNTAX);
    }
    context.reply.ok();
    Ok(())
}

fn start(context: &mut Context<'_>, Options { tracker, prefixes, broadcast, opt_in, opt_out }: Options<'_>) -> Result {
    let cannot_switch = |what| {
        format!(
            "ERR You can't switch {what} before disabling tracking for this client, and then re-enabling it with a different mode."
        )
    };
    let earlier = context.tracker_of(context.session.client).cloned();
    let earlier_mode = earlier.as_ref().map(|earlier| earlier.mode);
    if !broadcast && !prefixes.is_empty() {
        return Err("ERR PREFIX option requires BCAST mode to be enabled".into());
    }
    if earlier_mode.is_some_and(|mode| (mode == Mode::Broadcast) != broadcast) {
        return Err(cannot_switch("BCAST mode on/off").into());
    }
    let mode = match (broadcast, opt_in, opt_out, earlier_mode) {
        (true, false, false, _) => Mode::Broadcast,
        (true, ..) => return Err("ERR OPTIN and OPTOUT are not compatible with BCAST".into()),
        (_, true, true, _) => return Err("ERR You can't specify both OPTIN mode and OPTOUT mode".into()),
        (_, true, _, Some(Mode::OptOut)) | (_, _, true, Some(Mode::OptIn)) => {
            return Err(cannot_switch("OPTIN/OPTOUT mode").into());
        }
        (_, true, ..) => Mode::OptIn,
        (_, _, true, _) => Mode::OptOut,
        _ => Mode::Reads,
    };
    let mut all_prefixes = with_prefixes(earlier.map(|earlier| earlier.prefixes).unwrap_or_default(), &prefixes)?;
    if broadcast && prefixes.is_empty() {
        all_prefixes.insert(Box::default());
    }
    let (client, id) = (context.session.client, context.client().identity.id);
    context.client().prefix_bytes = all_prefixes.iter().map(|prefix| cost_of(prefix)).sum();
    context.node.tracking.start(id, Tracker { client, mode, prefixes: all_prefixes, ..tracker });
    context.session.is_tracking = true;
    events::update_journal(context.store, context.node);
    Ok(())
}

fn with_prefixes(mut existing: BTreeSet<Box<[u8]>>, provided: Args<'_>) -> Result<BTreeSet<Box<[u8]>>> {
    let lengths = existing.iter().map(|prefix| prefix.len()).chain(provided.iter().map(|prefix| prefix.len()));
    if lengths.map(|len| len + 64).sum::<usize>() > MAX_PREFIX_BYTES {
        return Err("ERR a client's tracking prefixes may take 1 MiB in all".into());
    }
    let overlap = |prefix: &[u8], which: &str, other: &[u8]| {
        let (prefix, other) = (prefix.quoted(), other.quoted());
        format!(
            "ERR Prefix '{prefix}' overlaps with {which} prefix '{other}'. Prefixes for a single client must not overlap."
        )
    };
    let mut added = BTreeSet::new();
    for &prefix in provided {
        if let Some(other) = overlapping(&existing, prefix) {
            return Err(overlap(prefix, "an existing", other).into());
        }
        if let Some(other) = overlapping(&added, prefix) {
            return Err(overlap(other, "another provided", prefix).into());
        }
        added.insert(prefix.into());
    }
    existing.append(&mut added);
    Ok(existing)
}

/// A member of `prefixes` that starts with `prefix`, or that `prefix` starts with. It sorts first, or beside `prefix`.
fn overlapping<'a>(prefixes: &'a BTreeSet<Box<[u8]>>, prefix: &[u8]) -> Option<&'a [u8]> {
    let before = prefixes.range::<[u8], _>((Bound::Unbounded, Bound::Included(prefix))).next_back();
    let after = prefixes.range::<[u8], _>((Bound::Excluded(prefix), Bound::Unbounded)).next();
    let candidates = [prefixes.first(), before, after].into_iter().flatten();
    candidates.map(|other| &**other).find(|other| other.starts_with(prefix) || prefix.starts_with(other))
}

fn caching(context: &mut Context<'_>, args: Args<'_>) -> Result {
    let tracker = context.tracker_of(context.session.client).ok_or(
        "ERR CLIENT CACHING can be called only when the client is in tracking mode with OPTIN or OPTOUT mode enabled",
    )?;
    match (args[2].is("yes"), args[2].is("no"), tracker.mode) {
        (true, _, Mode::OptIn) | (_, true, Mode::OptOut) => context.session.has_said_caching = true,
        (true, ..) => return Err("ERR CLIENT CACHING YES is only valid when tracking is enabled in OPTIN mode.".into()),
        (_, true, _) => {
            return Err("ERR CLIENT CACHING NO is only valid when tracking is enabled in OPTOUT mode.".into());
        }
        _ => return Err(Error::SYNTAX),
    }
    context.reply.ok();
    Ok(())
}

fn get_redirect(context: &mut Context<'_>, _: Args<'_>) -> Result {
    context.reply.integer(context.redirect_of(context.session.client));
    Ok(())
}

fn info(context: &mut Context<'_>, _: Args<'_>) -> Result {
    let (client, has_said_caching) = (context.session.client, context.session.has_said_caching);
    let (redirect, tracker) = (context.redirect_of(client), context.tracker_of(client).cloned().unwrap_or_default());
    let flags = [
        (true, if context.session.is_tracking { "on" } else { "off" }),
        (tracker.mode == Mode::Broadcast, "bcast"),
        (tracker.mode == Mode::OptIn, "optin"),
        (tracker.mode == Mode::OptIn && has_said_caching, "caching-yes"),
        (tracker.mode == Mode::OptOut, "optout"),
        (tracker.mode == Mode::OptOut && has_said_caching, "caching-no"),
        (tracker.is_no_loop, "noloop"),
        (tracker.is_redirect_broken, "broken_redirect"),
    ];
    let flags: Vec<_> = flags.iter().filter_map(|(is_set, name)| is_set.then_some(name)).collect();
    let reply = &mut *context.reply;
    reply.map(3);
    reply.bulk("flags");
    reply.set(flags.len());
    flags.iter().for_each(|flag| reply.bulk(flag));
    reply.bulk("redirect");
    reply.integer(redirect);
    reply.bulk("prefixes");
    reply.bulks(&tracker.prefixes);
    Ok(())
}
