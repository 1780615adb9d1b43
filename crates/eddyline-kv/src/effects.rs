//! The effect log: every change to the data, as commands that give the same result whenever and wherever they run.
//!
//! A write that changed something is logged in its own words, unless it states others: an absolute deadline for a
//! relative one, the member that `SPOP` chose, the sum that a float came to. Expiry and eviction are logged as `DEL`.
//! The effects of one client command form a *unit*, and a unit of several is wrapped in `MULTI` and `EXEC`.
//!
//! While nobody reads the log, each call here costs one branch.

use crate::resp::{Queue, Writer};

/// The commands that the running command states as its effect, in place of its own words.
#[derive(Debug, Default)]
pub(crate) struct Effects {
    is_on: bool,
    commands: Queue,
    /// The last command may get more words.
    is_open: bool,
}

impl Effects {
    /// Whether anything reads what is stated, for a command whose words take time to work out.
    #[inline]
    pub(crate) fn is_on(&self) -> bool {
        self.is_on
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

/// The effects that the log's reader has not taken yet, in RESP.
#[derive(Debug, Default)]
pub(crate) struct EffectLog {
    pub(crate) stated: Effects,
    /// The commands of the unit that is under way, and how many they are without their `SELECT`s.
    unit: Writer,
    unit_len: usize,
    /// The database that the reader will have selected at the end of `unit`.
    db: Option<usize>,
    whole_units: Writer,
}

impl EffectLog {
    #[inline]
    pub(crate) fn is_on(&self) -> bool {
        self.stated.is_on
    }

    /// Logs the effect of a command that has ended: what it stated, or else `own_words` if it changed anything.
    pub(crate) fn commit(&mut self, db: usize, own_words: Option<&[&[u8]]>) {
        self.stated.end_command();
        let mut stated = std::mem::take(&mut self.stated.commands);
        for index in 0..stated.len() {
            self.append(db, &stated.words(index).collect::<Vec<_>>());
        }
        if let Some(words) = own_words.filter(|_| stated.is_empty()) {
            self.append(db, words);
        }
        stated.clear();
        self.stated.commands = stated;
    }

    /// Forgets what a command stated before it failed.
    pub(crate) fn discard_stated(&mut self) {
        self.stated.is_open = false;
        self.stated.commands.clear();
    }

    /// Adds a command to the unit that is under way.
    pub(crate) fn append(&mut self, db: usize, words: &[&[u8]]) {
        if self.db.replace(db) != Some(db) {
            self.unit.bulks(["SELECT", itoa::Buffer::new().format(db)]);
        }
        self.unit.bulks(words);
        self.unit_len += 1;
    }

    /// Ends the unit that is under way, which lets the reader have it.
    #[inline]
    pub(crate) fn end_unit(&mut self) {
        match std::mem::take(&mut self.unit_len) {
            0 => {}
            1 => self.whole_units.append(&mut self.unit),
            _ => {
                self.whole_units.bulks(["MULTI"]);
                self.whole_units.append(&mut self.unit);
                self.whole_units.bulks(["EXEC"]);
            }
        }
    }

    /// Starts to keep effects.
    #[cfg(test)]
    pub(crate) fn turn_on(&mut self) {
        self.stated.is_on = true;
    }

    /// Takes the units that have ended.
    #[cfg(test)]
    pub(crate) fn take(&mut self) -> Vec<u8> {
        self.whole_units.take()
    }
}
