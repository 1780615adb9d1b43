//! `LATENCY`.

use std::collections::BTreeMap;
use std::fmt::Write;

use super::ADMIN;
use crate::call::{Arg, Args};
use crate::engine::context::{Context, ServerCommand};
use crate::engine::node::latency::History;
use crate::error::Result;
use crate::table::Command;

pub(super) const COMMANDS: &[ServerCommand] = &[
    Command::server("latency|doctor", 2, ADMIN, doctor),
    Command::server("latency|graph", 3, ADMIN, graph),
    Command::server("latency|histogram", -2, ADMIN, histogram),
    Command::server("latency|history", 3, ADMIN, history),
    Command::server("latency|latest", 2, ADMIN, latest),
    Command::server("latency|reset", -2, ADMIN, reset),
];

fn history(context: &mut Context<'_>, args: Args<'_>) -> Result {
    let samples =
        context.node.delays.get(&*args[2].quoted()).map(|history| history.samples.clone()).unwrap_or_default();
    context.reply.array(samples.len());
    for sample in samples {
        context.reply.array(2);
        [sample.unix_seconds, sample.ms].iter().for_each(|&number| context.reply.count(number as usize));
    }
    Ok(())
}

fn latest(context: &mut Context<'_>, _: Args<'_>) -> Result {
    context.reply.array(context.node.delays.len());
    for (event, History { samples, longest_ms }) in &context.node.delays {
        let last = samples.back().expect("a history starts with its first sample");
        context.reply.array(4);
        context.reply.bulk(event);
        [last.unix_seconds, last.ms, *longest_ms].iter().for_each(|&number| context.reply.count(number as usize));
    }
    Ok(())
}

fn reset(context: &mut Context<'_>, args: Args<'_>) -> Result {
    let before = context.node.delays.len();
    context.node.delays.retain(|event, _| args.len() > 2 && !args[2..].contains(&event.as_bytes()));
    context.reply.count(before - context.node.delays.len());
    Ok(())
}

/// One bar for each sample.
fn graph(context: &mut Context<'_>, args: Args<'_>) -> Result {
    const WIDTH: u64 = 60;
    let event = args[2].quoted();
    let history =
        context.node.delays.get(&*event).ok_or_else(|| format!("ERR No samples available for event '{event}'"))?;
    let times = || history.samples.iter().map(|sample| sample.ms);
    let (high, low) = (times().max().unwrap_or(1), times().min().unwrap_or(0));
    let mut text = format!("{event} - high {high} ms, low {low} ms (all time high {} ms)\n", history.longest_ms);
    for sample in &history.samples {
        let age = context.node.now.as_secs().saturating_sub(sample.unix_seconds);
        let bar = "#".repeat((sample.ms * WIDTH).div_ceil(high) as usize);
        _ = writeln!(text, "{age:>7} s ago {:>6} ms {bar}", sample.ms);
    }
    context.reply.verbatim(text);
    Ok(())
}

fn doctor(context: &mut Context<'_>, _: Args<'_>) -> Result {
    let mut text = String::new();
    for (event, History { samples, longest_ms }) in &context.node.delays {
        let (count, mean) = (samples.len(), samples.iter().map(|sample| sample.ms).sum::<u64>() / samples.len() as u64);
        let advice = match *event {
            "command" => "SLOWLOG GET names the commands.",
            _ => "These commands take constant time, so look for large values, or a machine that is short of CPU.",
        };
        _ = writeln!(
            text,
            "{event}: {count} delays of {mean} ms on average. The longest ever was {longest_ms} ms. {advice}"
        );
    }
    context.reply.verbatim(match context.node.config.latency_threshold_ms {
        _ if !text.is_empty() => text,
        0 => {
            "No delays are recorded. Turn that on with CONFIG SET latency-monitor-threshold MILLISECONDS.\n".to_owned()
        }
        threshold => format!("Nothing has held the server up for {threshold} ms or more.\n"),
    });
    Ok(())
}

/// For each command, how many calls took at most 1, 2, 4 and so on microseconds.
fn histogram(context: &mut Context<'_>, args: Args<'_>) -> Result {
    let is_wanted = |name: &str| {
        let container = name.split('|').next().unwrap_or(name);
        args.len() == 2 || args[2..].iter().any(|word| word.is(name) || word.is(container))
    };
    let all = context.commands.entries.iter().map(|entry| (entry.command.name, &context.node.stats.commands[entry.id]));
    let wanted: Vec<_> = all.filter(|(name, stats)| stats.histogram.total() > 0 && is_wanted(name)).collect();
    context.reply.map(wanted.len());
    for (name, stats) in wanted {
        // Quick commands are timed only now and then, so each time stands for several calls.
        let scale = stats.calls as f64 / stats.histogram.total() as f64;
        let buckets = stats.histogram.cumulative().map(|(micros, count)| {
            ((micros.ceil() as usize).next_power_of_two(), (count as f64 * scale).round() as usize)
        });
        let buckets: BTreeMap<_, _> = buckets.collect();
        context.reply.bulk(name);
        context.reply.map(2);
        context.reply.bulk("calls");
        context.reply.count(stats.calls as usize);
        context.reply.bulk("histogram_usec");
        context.reply.map(buckets.len());
        buckets.into_iter().flat_map(<[usize; 2]>::from).for_each(|number| context.reply.count(number));
    }
    Ok(())
}
