//! The latest commands that took long.

use std::collections::VecDeque;
use std::time::Duration;

use super::clients::Identity;
use crate::call::{Arg, Args};
use crate::config::Config;

const MAX_WORDS: usize = 32;
const MAX_WORD_BYTES: usize = 128;

#[derive(Debug, Default)]
pub(in crate::engine) struct SlowLog {
    /// The newest is first.
    pub(in crate::engine) records: VecDeque<Record>,
    next_id: i64,
}

#[derive(Debug)]
pub(in crate::engine) struct Record {
    pub(in crate::engine) id: i64,
    pub(in crate::engine) at: Duration,
    pub(in crate::engine) micros: i64,
    pub(in crate::engine) words: Vec<Vec<u8>>,
    pub(in crate::engine) address: String,
    pub(in crate::engine) client_name: String,
}

impl SlowLog {
    /// Records that the command `name` took `micros` and ended `at`.
    pub(in crate::engine) fn add(&mut self, name: &str, args: Args<'_>, client: &Identity, at: Duration, micros: i64) {
        let (address, client_name) = (client.address.clone(), client.name.clone());
        self.records.push_front(Record {
            id: self.next_id,
            at,
            micros,
            words: abridge(name, args),
            address,
            client_name,
        });
        self.next_id += 1;
    }
}

/// Whether the word at `position` of the command `name` is a password, which no log may show.
pub(in crate::engine) fn is_secret(name: &str, args: Args<'_>, position: usize) -> bool {
    match name {
        "auth" => position > 0,
        "hello" => args[position.saturating_sub(2)..position].iter().any(|word| word.is("auth")),
        "migrate" if position > 6 => {
            args[position - 1].is("auth") || args[position - 2..position].iter().any(|word| word.is("auth2"))
        }
        "acl|setuser" => position > 1,
        "config|set" => position > 2 && Config::SECRETS.iter().any(|name| args[position - 1].is(name)),
        _ => false,
    }
}

/// Leaves out passwords, and the most of what is long.
fn abridge(name: &str, args: Args<'_>) -> Vec<Vec<u8>> {
    let word = |position: usize| match args[position].split_at_checked(MAX_WORD_BYTES) {
        _ if position == MAX_WORDS - 1 && args.len() > MAX_WORDS => {
            format!("... ({} more arguments)", args.len() - position).into_bytes()
        }
        _ if is_secret(name, args, position) => b"(redacted)".to_vec(),
        Some((start, rest @ [_, ..])) => [start, format!("... ({} more bytes)", rest.len()).as_bytes()].concat(),
        _ => args[position].to_vec(),
    };
    (0..args.len().min(MAX_WORDS)).map(word).collect()
}
