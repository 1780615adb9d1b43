//! What a command on data is given: the keyspace, a place for its reply, and its arguments.

use std::borrow::Cow;
use std::ops::Range;

use crate::effects::Effects;
use crate::error::{Error, Result};
use crate::keyspace::{Key, Keyspace, Kind, Slot};
use crate::number::{parse_float, parse_integer};
use crate::resp::{Queue, SharedWords, Writer};

/// A command's words, borrowed from the receive buffer. The first is its name.
pub(crate) type Args<'a> = &'a [&'a [u8]];

/// One run of one command. Its arity has been checked.
pub(crate) struct Call<'a> {
    pub(crate) keyspace: &'a mut Keyspace,
    pub(crate) reply: &'a mut Writer,
    /// The selected database.
    pub(crate) db: usize,
    /// The hash of the first key, if it was computed for prefetching. It is used only where that is `args[1]`.
    pub(crate) first_key_hash: Option<u64>,
    /// Whether this is inside a transaction or a script, where nothing blocks.
    pub(crate) is_nested: bool,
    /// Whether the reply goes to a socket, and so may refer to stored strings instead of holding copies.
    pub(crate) can_lend: bool,
    /// The large arguments that can be stored without a copy.
    pub(crate) shared: &'a SharedWords,
    /// Where a write states its effect, if running its own words again could give another result.
    pub(crate) effects: &'a mut Effects,
    /// Set by a command that has written no reply and wants to be run again.
    pub(crate) wait: &'a mut Option<Wait>,
}

/// What a blocked command waits for.
#[derive(Debug)]
pub(crate) struct Wait {
    /// The positions of the keys among the arguments.
    pub(crate) keys: Range<usize>,
    /// The command is run again once one of the keys holds this type.
    pub(crate) kind: Kind,
    /// Zero means for ever.
    pub(crate) timeout_ms: u64,
    /// The command to run again, if that is not the one that the client sent.
    pub(crate) command: Option<Queue>,
    /// The command is also run again once one of the keys no longer holds `kind`.
    pub(crate) ends_with_key: bool,
    /// Writes the reply to a wait that has timed out.
    pub(crate) on_timeout: fn(&mut Writer),
    /// What the command waits for in place of keys. The reply then says how much of it has come about.
    pub(crate) demand: Option<Demand>,
}

/// What `WAIT` or `WAITAOF` waits for.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Demand {
    pub(crate) destination: Destination,
    /// So many replicas must have the replication stream up to `offset`.
    pub(crate) replicas: usize,
    pub(crate) offset: u64,
}

/// Where a write must have got to.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Destination {
    Memory,
    /// Synced append-only files. In this server's own, the write ends at `position`.
    Files {
        position: u64,
        needs_local: bool,
    },
}

impl Wait {
    pub(crate) fn new(keys: Range<usize>, kind: Kind, timeout_ms: u64) -> Self {
        let on_timeout = Writer::null_array;
        Self { keys, kind, timeout_ms, command: None, ends_with_key: false, on_timeout, demand: None }
    }
}

/// Where a reply must end. A command that can name one value many times checks this as it goes, since a few bytes
/// could ask it for more memory than there is.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Allowance(usize);

impl Allowance {
    #[inline]
    pub(crate) fn check(self, reply: &Writer) -> Result {
        if reply.total_len() > self.0 {
            Err("ERR the reply would exceed client-output-buffer-limit".into())
        } else {
            Ok(())
        }
    }
}

impl Call<'_> {
    /// The key at a position among the arguments.
    #[inline]
    pub(crate) fn key<'a>(&self, args: Args<'a>, position: usize) -> Key<'a> {
        match self.first_key_hash {
            Some(hash) if position == 1 => Key { db: self.db, name: args[1], hash },
            _ => self.keyspace.key(self.db, args[position]),
        }
    }

    /// The key at a position among the arguments, looked up for writing.
    #[inline]
    pub(crate) fn slot<'a>(&'a mut self, args: Args<'a>, position: usize) -> Slot<'a> {
        let key = self.key(args, position);
        self.keyspace.slot(key)
    }

    /// Answers with the string that a key holds, or null.
    #[inline]
    pub(crate) fn reply_with_string(&mut self, key: Key<'_>) -> Result {
        match self.keyspace.read(key).map(|entry| (entry, entry.shared())) {
            None => self.reply.null(),
            Some((_, Some(string))) if self.can_lend => self.reply.lend_bulk(string),
            Some((entry, _)) => self.reply.bulk(entry.string().ok_or(Error::WRONG_TYPE)?),
        }
        Ok(())
    }

    /// The room for a reply that starts now.
    pub(crate) fn allowance(&self) -> Allowance {
        Allowance(self.reply.total_len().saturating_add(self.keyspace.max_reply_bytes()))
    }

    /// Waits for a key to hold `kind`. A timeout, or a caller that may not wait, gets a null array.
    ///
    /// Afterwards [`Self::wait`] holds the terms of the wait, which the command may change.
    pub(crate) fn block(&mut self, keys: Range<usize>, kind: Kind, timeout_ms: u64) -> Result {
        if self.is_nested {
            self.reply.null_array();
        } else {
            *self.wait = Some(Wait::new(keys, kind, timeout_ms));
        }
        Ok(())
    }
}

/// Leaves room to add the time of day.
const MAX_TIMEOUT_MS: i64 = i64::MAX - (1 << 43);

/// Ways to read one argument.
pub(crate) trait Arg {
    /// Whether this is `keyword`, in any letter case.
    fn is(&self, keyword: &str) -> bool;
    fn integer(&self) -> Result<i64>;
    /// An integer that is not negative.
    fn count(&self) -> Result<usize>;
    fn float(&self) -> Result<f64>;
    /// A blocking command's timeout, given in seconds.
    fn timeout_ms(&self) -> Result<u64>;
    /// A timeout that is given in milliseconds.
    fn whole_timeout_ms(&self) -> Result<u64>;
    /// The argument's start, for quoting in an error.
    fn quoted(&self) -> Cow<'_, str>;
}

impl Arg for [u8] {
    #[inline]
    fn is(&self, keyword: &str) -> bool {
        self.eq_ignore_ascii_case(keyword.as_bytes())
    }

    #[inline]
    fn integer(&self) -> Result<i64> {
        parse_integer(self).ok_or(Error::NOT_INTEGER)
    }

    fn count(&self) -> Result<usize> {
        parse_integer(self).and_then(|value| value.try_into().ok()).ok_or(Error::NOT_POSITIVE)
    }

    fn float(&self) -> Result<f64> {
        parse_float(self).ok_or(Error::NOT_FLOAT)
    }

    fn timeout_ms(&self) -> Result<u64> {
        const MAX_MS: f64 = MAX_TIMEOUT_MS as f64;
        let seconds = parse_float(self).ok_or("ERR timeout is not a float or out of range")?;
        match (seconds * 1000.0).ceil() {
            ..0.0 => Err("ERR timeout is negative".into()),
            MAX_MS.. => Err("ERR timeout is out of range".into()),
            milliseconds => Ok(milliseconds as u64),
        }
    }

    fn whole_timeout_ms(&self) -> Result<u64> {
        match parse_integer(self).ok_or("ERR timeout is not an integer or out of range")? {
            ..0 => Err("ERR timeout is negative".into()),
            MAX_TIMEOUT_MS.. => Err("ERR timeout is out of range".into()),
            milliseconds => Ok(milliseconds as u64),
        }
    }

    fn quoted(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(&self[..self.len().min(128)])
    }
}
