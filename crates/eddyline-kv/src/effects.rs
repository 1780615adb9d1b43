//! The effect log: every change to the data, as commands that give the same result whenever and wherever they run.
//!
//! A write that changed something is logged in its own words, unless it states others: an absolute deadline for a
//! relative one, the member that `SPOP` chose, the sum that a float came to. Expiry and eviction are logged as `DEL`.
//! The effects of one client command form a *unit*, and a unit of several is wrapped in `MULTI` and `EXEC`.
//!
//! The log has two readers, the append-only file and the replicas, and a [`Feed`] for each. While both feeds are off,
//! each call here costs one branch.

use smallvec::SmallVec;

use crate::resp::{Queue, Writer};

/// Logged in the append-only file where a script has left a write out of it, with `redis.set_repl`. Later commands may
/// then fail when they are replayed, though the file is sound. To Redis this is a command like any other.
pub(crate) const GAP: [&[u8]; 2] = [b"ECHO", b"a script has left writes out of this file"];

bitflags::bitflags! {
    /// Who gets an effect. The values are those of `redis.set_repl`.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub(crate) struct Readers: u8 {
        const FILE = 1;
        const REPLICAS = 1 << 1;
    }
}

impl Default for Readers {
    fn default() -> Self {
        Self::all()
    }
}

/// The commands that the running command states as its effect, in place of its own words.
#[derive(Debug, Default)]
pub(crate) struct Effects {
    is_on: bool,
    commands: Queue,
    /// The last command may get more words.
    is_open: bool,
    unjournaled_changes: u64,
}

impl Effects {
    /// Whether anything reads what is stated, for a command whose words take time to work out.
    #[inline]
    pub(crate) fn is_on(&self) -> bool {
        self.is_on
    }

    /// Counts a change that the keyspace's journal does not hear of, so that a snapshot comes due for it too.
    #[inline]
    pub(crate) fn count_change(&mut self) -> &mut Self {
        self.unjournaled_changes += 1;
        self
    }

    /// Starts a command. It runs in the caller's database.
    #[inline]
    pub(crate) fn command(&mut self, name: &str) -> &mut Self {
        if self.is_on {
            self.end_command();
            self.is_open = true;
        }
        self.word(name)
    }

    /// Adds a word to the command that was started last.
    #[inline]
    pub(crate) fn word(&mut self, word: impl AsRef<[u8]>) -> &mut Self {
        if self.is_on {
            self.commands.push_word(word.as_ref());
        }
        self
    }

    /// Adds several words.
    #[inline]
    pub(crate) fn words(&mut self, words: &[&[u8]]) -> &mut Self {
        words.iter().fold(self, Self::word)
    }

    /// Adds an integer's digits as a word.
    #[inline]
    pub(crate) fn integer(&mut self, value: impl itoa::Integer) -> &mut Self {
        if self.is_on { self.word(itoa::Buffer::new().format(value)) } else { self }
    }

    fn end_command(&mut self) {
        if std::mem::take(&mut self.is_open) {
            self.commands.end_command();
        }
    }
}

/// The effects that the log's readers have not taken yet.
#[derive(Debug, Default)]
pub(crate) struct EffectLog {
    stated: Effects,
    pub(crate) file: Feed,
    pub(crate) replicas: Feed,
    /// Who gets the effects of the running command. Only a script can narrow it.
    pub(crate) readers: Readers,
    /// The position in `file` up to which the disk has synced. `None` if there is no append-only file.
    pub(crate) synced: Option<u64>,
}

/// A position in each feed.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Positions {
    pub(crate) file: u64,
    pub(crate) replicas: u64,
}

impl EffectLog {
    #[inline]
    pub(crate) fn is_on(&self) -> bool {
        self.file.is_on | self.replicas.is_on
    }

    /// Where the command that is about to run may state its effects.
    #[inline]
    pub(crate) fn stating(&mut self) -> &mut Effects {
        self.stated.is_on = self.is_on();
        &mut self.stated
    }

    /// Logs the effect of a command that has ended: what it stated, or else `own_words` if it changed anything.
    #[inline]
    pub(crate) fn commit(&mut self, db: usize, own_words: Option<&[&[u8]]>) {
        if self.stated.is_open {
            self.commit_stated(db);
        } else if let Some(words) = own_words {
            self.append_change(db, words);
        }
    }

    fn commit_stated(&mut self, db: usize) {
        self.stated.end_command();
        let mut stated = std::mem::take(&mut self.stated.commands);
        for index in 0..stated.len() {
            self.append_change(db, &stated.words(index).collect::<SmallVec<[_; 8]>>());
        }
        stated.clear();
        self.stated.commands = stated;
    }

    pub(crate) fn unjournaled_changes(&self) -> u64 {
        self.stated.unjournaled_changes
    }

    /// Forgets the unit that is under way, whose command will never end.
    pub(crate) fn discard_unit(&mut self) {
        for feed in [&mut self.file, &mut self.replicas] {
            feed.commands.truncate(feed.whole_len);
            (feed.unit_commands, feed.db) = (0, None);
        }
    }

    /// Forgets what a command stated before it failed.
    pub(crate) fn discard_stated(&mut self) {
        self.stated.is_open = false;
        self.stated.commands.clear();
    }

    /// Logs a change that no command asked for, such as an expiry. Every reader gets it, whatever a script has chosen.
    pub(crate) fn append(&mut self, db: usize, words: &[&[u8]]) {
        self.append_for(Readers::all(), db, words);
    }

    /// Logs a message to subscribers. It changes no data, so only replicas get it.
    #[inline]
    pub(crate) fn append_message(&mut self, db: usize, words: &[&[u8]]) {
        self.append_for(self.readers & Readers::REPLICAS, db, words);
    }

    #[inline]
    fn append_change(&mut self, db: usize, words: &[&[u8]]) {
        if !self.readers.contains(Readers::FILE) && self.file.is_on && !std::mem::replace(&mut self.file.has_gap, true)
        {
            self.file.append(db, &GAP);
        }
        self.append_for(self.readers, db, words);
    }

    #[inline]
    fn append_for(&mut self, readers: Readers, db: usize, words: &[&[u8]]) {
        for (feed, reader) in [(&mut self.file, Readers::FILE), (&mut self.replicas, Readers::REPLICAS)] {
            if feed.is_on && readers.contains(reader) {
                feed.append(db, words);
            }
        }
    }

    /// Ends the unit that is under way, which lets the readers have it. If it had any effect, this says where it ends.
    #[inline]
    pub(crate) fn end_unit(&mut self) -> Option<Positions> {
        (self.file.end_unit() | self.replicas.end_unit())
            .then_some(Positions { file: self.file.position, replicas: self.replicas.position })
    }
}

/// One reader's copy of the log, in RESP.
#[derive(Debug, Default)]
pub(crate) struct Feed {
    is_on: bool,
    /// Whole units, and then the one that is under way.
    commands: Writer,
    /// Where in `commands` the whole units end.
    whole_len: usize,
    /// How many commands the unit that is under way has, without its `SELECT`s.
    unit_commands: usize,
    /// The database that the reader will have selected at the end of `commands`.
    db: Option<usize>,
    /// The reader has been given a [`GAP`].
    has_gap: bool,
    position: u64,
}

impl Feed {
    /// The most memory that is kept for reuse once the reader has taken everything.
    const MAX_KEPT_BYTES: usize = 1 << 20;

    #[inline]
    pub(crate) fn is_on(&self) -> bool {
        self.is_on
    }

    /// Starts to keep effects. The caller must then see to it that the keyspace's journal is on.
    pub(crate) fn turn_on(&mut self) {
        self.is_on = true;
    }

    /// Stops keeping effects, and drops those that have not been taken.
    pub(crate) fn turn_off(&mut self) {
        *self = Self { position: self.position, ..Self::default() };
    }

    /// How many bytes of whole units have ever been logged.
    #[inline]
    pub(crate) fn position(&self) -> u64 {
        self.position
    }

    /// Prepares for a reader that starts here, and so knows of no `SELECT` or [`GAP`] yet.
    pub(crate) fn start_afresh(&mut self) {
        (self.db, self.has_gap) = (None, false);
    }

    /// The database that the reader will have selected, unless it is to be told again.
    pub(crate) fn db(&self) -> Option<usize> {
        self.db
    }

    /// Logs a command that is about no data, unless the feed is off or in the middle of a unit.
    pub(crate) fn append_between_units(&mut self, words: &[&str]) {
        if self.is_on && self.unit_commands == 0 {
            self.commands.bulks(words);
            self.unit_commands = 1;
            self.end_unit();
        }
    }

    pub(crate) fn untaken_len(&self) -> usize {
        self.whole_len
    }

    #[inline]
    pub(crate) fn has_untaken(&self) -> bool {
        self.whole_len > 0
    }

    /// The units that have ended and have not been taken.
    pub(crate) fn untaken(&self) -> &[u8] {
        &self.commands.as_bytes()[..self.whole_len]
    }

    /// Takes the units that have ended. Later ones go into `spare`, which is empty.
    pub(crate) fn exchange(&mut self, spare: Vec<u8>) -> Vec<u8> {
        let mut whole = std::mem::replace(&mut self.commands, Writer::from(spare)).take();
        self.commands.encoded(&whole[self.whole_len..]);
        whole.truncate(std::mem::take(&mut self.whole_len));
        whole
    }

    /// Like [`Self::exchange`], but only lends the units, so that their memory serves again.
    pub(crate) fn drain(&mut self, read: impl FnOnce(&[u8])) {
        read(self.untaken());
        let mut rest = self.commands.take();
        rest.drain(..std::mem::take(&mut self.whole_len));
        rest.shrink_to(Self::MAX_KEPT_BYTES);
        self.commands = Writer::from(rest);
    }

    #[inline]
    fn append(&mut self, db: usize, words: &[&[u8]]) {
        self.unit_commands += 1;
        if self.unit_commands == 2 {
            self.open_transaction();
        }
        if self.db.replace(db) != Some(db) {
            self.commands.bulks(["SELECT", itoa::Buffer::new().format(db)]);
        }
        self.commands.bulks(words);
    }

    /// Puts `MULTI` before the first command of the unit that is under way.
    fn open_transaction(&mut self) {
        let mut commands = self.commands.take();
        commands.splice(self.whole_len..self.whole_len, *b"*1\r\n$5\r\nMULTI\r\n");
        self.commands = Writer::from(commands);
    }

    /// Returns whether the unit had any command.
    #[inline]
    pub(crate) fn end_unit(&mut self) -> bool {
        match std::mem::take(&mut self.unit_commands) {
            0 => return false,
            1 => {}
            _ => self.commands.bulks(["EXEC"]),
        }
        self.position += (self.commands.len() - self.whole_len) as u64;
        self.whole_len = self.commands.len();
        true
    }
}
