//! The path of a command: look it up, fetch its key ahead, check that it may run, run it, and act on what it did.

use std::fmt::Write;
use std::time::{Duration, Instant};

use eddyline::Bytes;
use smallvec::SmallVec;

use super::client::{Replies, State};
use super::index::{Entry, INDEX};
use super::{Engine, Fate};
use crate::call::{Arg, Args, Call, Loan, Wait};
use crate::error::{Error, Result};
use crate::keyspace::Room;
use crate::resp::{Batch, Protocol, Writer};
use crate::table::{Flags, Run};

/// Replies are sent on in the middle of a batch once they are this large, so that their buffer need not be regrown.
const SEND_BYTES: usize = 16 << 10;
/// A word or a reply of this size can make any command slow.
const LARGE_BYTES: usize = 64 << 10;
/// A command that takes this long makes the time of its batch stale.
const CLOCK_RESOLUTION: Duration = Duration::from_millis(1);

pub(super) const OUT_OF_MEMORY: Error = Error::fixed("OOM command not allowed when used memory > 'maxmemory'.");
const BUSY: Error =
    Error::fixed("BUSY Redis is busy running a script. You can only call SCRIPT KILL or SHUTDOWN NOSAVE.");

/// Is offered the replies so far, and perhaps a string that follows them.
type Sink<'a> = &'a mut dyn FnMut(&mut Writer, Option<Bytes>);

/// The sink for replies that wait for a delivery.
pub(super) fn keep_replies(replies: &mut Writer, string: Option<Bytes>) {
    replies.encoded(&string.unwrap_or_default());
}

/// How a command came to run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Origin {
    /// From the client, perhaps with the hash of its first key.
    Client(Option<u64>),
    /// From a transaction or a script, where nothing may block.
    Nested,
    /// It was blocked, and has been counted already.
    Retry,
}

impl Engine {
    /// Runs as much of a batch as the current client is ready for, and adds the rest to its backlog.
    #[inline]
    pub(super) fn run_or_keep(&mut self, batch: &Batch<'_>, send: Sink<'_>) {
        let done = if self.client().backlog.is_empty() { self.run_batch(batch, send) } else { 0 };
        if done < batch.len() && self.client().fate() == Fate::Open {
            batch.iter().skip(done).for_each(|args| self.client().backlog.push(args));
            self.limit_queued_input();
            self.append_outbox();
        }
    }

    pub(super) fn limit_queued_input(&mut self) {
        let client = &self.clients[self.current];
        let in_transaction = client.transaction.as_ref().map_or(0, |transaction| transaction.memory_bytes());
        if client.backlog.memory_bytes() + in_transaction > self.config.query_buffer_bytes {
            self.stats.query_limit_disconnections += 1;
            self.dismiss(self.current, "ERR the commands that wait to run exceed client-query-buffer-limit");
        }
    }

    /// Returns how many commands were taken before the current client ceased to be ready.
    pub(super) fn run_batch(&mut self, batch: &Batch<'_>, send: Sink<'_>) -> usize {
        self.contain(|engine| engine.run_commands(batch, send)).unwrap_or(batch.len())
    }

    #[inline]
    fn run_commands(&mut self, batch: &Batch<'_>, send: Sink<'_>) -> usize {
        self.read_clock();
        self.client().last_active = self.now;
        let mut planned = SmallVec::new();
        self.plan(batch, &mut planned);
        for (done, (args, &(entry, hash))) in batch.iter().zip(planned.iter()).enumerate() {
            if !self.client().is_ready() || !self.dispatch(entry, args, hash) {
                return done;
            }
            if self.reply.len() >= SEND_BYTES || self.loan.is_some() {
                self.send_early(send);
            }
        }
        batch.len()
    }

    #[inline(never)]
    fn send_early(&mut self, send: Sink<'_>) {
        self.limit_reply();
        let Some(Loan { at, string }) = self.loan.take() else { return send(&mut self.reply, None) };
        let rest = SmallVec::<[u8; 16]>::from_slice(&self.reply.as_bytes()[at..]);
        self.reply.truncate(at);
        send(&mut self.reply, Some(string));
        self.reply.encoded(&rest);
    }

    /// Takes back the reply that begins at `start`.
    pub(super) fn retract_reply(&mut self, start: usize) {
        self.reply.truncate(start);
        self.loan = None;
    }

    /// Ends the current client if its replies alone are more than it may have waiting.
    pub(super) fn limit_reply(&mut self) {
        let len = self.reply.len() + self.loan.as_ref().map_or(0, |loan| loan.string.len());
        if self.clients[self.current].output_limit(&self.config.output_limits).is_exceeded_by(len) {
            self.retract_reply(0);
            self.overflow(self.current);
        }
    }

    /// Returns false if the command must wait for the end of `CLIENT PAUSE`.
    #[inline(always)]
    fn dispatch(&mut self, entry: Option<&'static Entry>, args: Args<'_>, hash: Option<u64>) -> bool {
        let start = self.reply.len();
        self.client().last_command = entry.map(|entry| entry.id);
        match entry.ok_or_else(|| self.unknown_command(args)).and_then(|entry| self.admit(entry, args)) {
            Err(error) => self.reject(entry, &error),
            Ok(entry) if self.pause.is_some() && self.must_pause(entry, args) => {
                self.client().state = State::Paused;
                return false;
            }
            Ok(entry) if self.client().transaction.is_some() && !entry.command.flags.contains(Flags::NOT_QUEUED) => {
                self.queue(entry, args);
            }
            Ok(entry) => {
                if let Some(wait) = self.invoke(entry, args, Origin::Client(hash)) {
                    self.block(entry, args, &wait);
                }
            }
        }
        // Confirmations of subscriptions are pushed messages, not replies.
        let is_push = |entry: &Entry| entry.command.flags.contains(Flags::PUBSUB | Flags::ALLOW_SUBSCRIBED);
        if self.client().replies != Replies::On && self.client().is_ready() && !entry.is_some_and(is_push) {
            self.withhold_reply(start);
        }
        self.append_outbox();
        self.serve_blocked();
        true
    }

    /// Applies `CLIENT REPLY` to the reply that begins at `start`.
    pub(super) fn withhold_reply(&mut self, start: usize) {
        let client = self.client();
        client.replies = match client.replies {
            Replies::On => return,
            Replies::Off => Replies::Off,
            Replies::SkipNext => Replies::Skip,
            Replies::Skip => Replies::On,
        };
        self.retract_reply(start);
    }

    #[inline(always)]
    fn admit(&mut self, entry: &'static Entry, args: Args<'_>) -> Result<&'static Entry> {
        let (client, flags) = (&self.clients[self.current], entry.command.flags);
        if !entry.command.accepts(args.len()) {
            return Err(arity_error(entry));
        }
        if self.needs_password(client) && !flags.contains(Flags::NO_AUTH) {
            return Err("NOAUTH Authentication required.".into());
        }
        if client.is_subscribed && client.protocol == Protocol::Resp2 && !flags.contains(Flags::ALLOW_SUBSCRIBED) {
            return Err(not_while_subscribed(entry));
        }
        if self.scripting.is_busy() {
            return if flags.contains(Flags::ALLOW_BUSY) { Ok(entry) } else { Err(BUSY) };
        }
        let may_grow = match &client.transaction {
            Some(_) if flags.contains(Flags::NO_MULTI) => {
                return Err("ERR Command not allowed inside a transaction".into());
            }
            Some(transaction) if entry.command.name == "exec" => transaction.flags.contains(Flags::DENYOOM),
            Some(_) => !flags.contains(Flags::NOT_QUEUED),
            None => flags.contains(Flags::DENYOOM),
        };
        if self.make_room() == Room::Full && may_grow { Err(OUT_OF_MEMORY) } else { Ok(entry) }
    }

    #[cold]
    fn reject(&mut self, entry: Option<&Entry>, error: &Error) {
        if let Some(entry) = entry {
            self.stats.commands[entry.id].rejected += 1;
        }
        if let (Some(entry), Error::Text(text)) = (entry, error)
            && entry.command.name == "exec"
        {
            self.discard_transaction();
            let reason = text.strip_prefix("ERR ").unwrap_or(text);
            return self.write_error(&format!("EXECABORT Transaction discarded because of: {reason}").into());
        }
        if let Some(transaction) = &mut self.client().transaction {
            transaction.has_failed = true;
        }
        self.write_error(error);
    }

    /// Runs a command that has been admitted, and writes its error if it fails.
    #[inline(always)]
    pub(super) fn invoke(&mut self, entry: &'static Entry, args: Args<'_>, origin: Origin) -> Option<Wait> {
        let start = self.reply.len();
        let started = self.should_time(entry, args).then(Instant::now);
        let (result, wait) = match entry.command.run {
            Run::Data(run) => {
                let client = &self.clients[self.current];
                self.keyspace.records_uses = !client.is_no_touch;
                let mut call = Call {
                    db: client.db,
                    keyspace: &mut self.keyspace,
                    reply: &mut self.reply,
                    first_key_hash: if let Origin::Client(hash) = origin { hash } else { None },
                    is_nested: origin == Origin::Nested,
                    loan: &mut self.loan,
                    wait: None,
                };
                (run(&mut call, args), call.wait)
            }
            Run::Server(run) => (run(self, args), None),
        };
        self.stats.commands[entry.id].calls += u64::from(origin != Origin::Retry);
        if let Some(started) = started {
            self.record_time(entry, args, started.elapsed(), origin);
        } else if self.reply.len() >= start + LARGE_BYTES && origin != Origin::Nested {
            self.time_in_hindsight(entry, args);
        }
        if let Err(error) = result {
            self.fail(entry, start, error);
        }
        self.act_on_events();
        wait
    }

    /// Two clock readings cost a quarter as much as a pipelined `GET`, so commands that cannot be slow are sampled.
    #[inline]
    fn should_time(&self, entry: &Entry, args: Args<'_>) -> bool {
        const SAMPLE: u64 = 256;
        let is_small = args.len() <= 8 && args.iter().all(|word| word.len() < LARGE_BYTES);
        !(entry.is_quick && is_small)
            || (0..1000).contains(&self.config.slowlog_micros)
            || self.stats.commands[entry.id].calls.is_multiple_of(SAMPLE)
    }

    #[inline(never)]
    fn record_time(&mut self, entry: &Entry, args: Args<'_>, elapsed: Duration, origin: Origin) {
        self.stats.commands[entry.id].record_time(elapsed);
        self.log_if_slow(entry, args, elapsed);
        if elapsed >= CLOCK_RESOLUTION && origin != Origin::Nested {
            self.read_clock();
        }
    }

    /// A quick command can be slow after all if its reply is large, as that of `SPOP` with a count may be. Its time is
    /// taken from the clock's last reading, so it includes a little of the commands before it in the batch.
    #[cold]
    fn time_in_hindsight(&mut self, entry: &Entry, args: Args<'_>) {
        let started = self.now;
        self.read_clock();
        self.log_if_slow(entry, args, self.now.saturating_sub(started));
    }

    /// Replaces the reply that begins at `start` with an error.
    #[cold]
    pub(super) fn fail(&mut self, entry: &Entry, start: usize, error: Error) {
        self.stats.commands[entry.id].failed += 1;
        self.retract_reply(start);
        self.write_error(&if error == Error::Arity { arity_error(entry) } else { error });
    }

    pub(super) fn write_error(&mut self, error: &Error) {
        let Error::Text(text) = error else { unreachable!("arity errors are given their command's name first") };
        // A command's error inside a script is no reply to a client. If the script passes it on, it counts then.
        if !self.scripting.is_calling {
            self.stats.count_error(text);
        }
        self.reply.error(text.as_bytes());
    }

    #[cold]
    fn unknown_command(&mut self, args: Args<'_>) -> Error {
        let name = args[0].quoted();
        let is_any = |names: &[&str]| names.iter().any(|name| args[0].is(name));
        if is_any(&["post", "host:"]) {
            // A web page can make a browser send this, with commands in its body.
            tracing::warn!("closing a connection that sent an HTTP request");
            self.end(self.current, Fate::Abort);
        }
        if is_any(&["save", "bgsave", "bgrewriteaof"]) {
            return format!("ERR unknown command '{name}': this server is a cache and keeps nothing on disk").into();
        }
        if INDEX.top_level(args[0]).is_some() {
            return format!("ERR unknown subcommand '{}'. Try {} HELP.", args[1].quoted(), name.to_uppercase()).into();
        }
        let mut shown = String::new();
        for word in args[1..].iter().take(128) {
            if let Some(room @ 1..) = 128usize.checked_sub(shown.len()) {
                _ = write!(shown, "'{}' ", word[..word.len().min(room)].quoted());
            }
        }
        format!("ERR unknown command '{name}', with args beginning with: {shown}").into()
    }
}

#[cold]
fn arity_error(entry: &Entry) -> Error {
    format!("ERR wrong number of arguments for '{}' command", entry.command.name).into()
}

#[cold]
fn not_while_subscribed(entry: &Entry) -> Error {
    let allowed = "only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / RESET are allowed in this context";
    format!("ERR Can't execute '{}': {allowed}", entry.command.name).into()
}
