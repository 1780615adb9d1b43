//! One user: a name, passwords and selectors.

use constant_time_eq::constant_time_eq;
use sha2::{Digest, Sha256};

use super::is_one_word;
use super::selector::{Denial, SYNTAX, Selector};
use crate::call::{Arg, Args};
use crate::catalog::Profile;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct User {
    pub(crate) name: String,
    is_enabled: bool,
    /// Any password will do.
    needs_no_password: bool,
    /// It concerns `RESTORE` in Redis, and is kept only so that files read back the same.
    skips_sanitizing: bool,
    /// SHA-256, in hexadecimal.
    password_hashes: Vec<String>,
    /// The first is the one that rules outside parentheses change.
    selectors: Vec<Selector>,
}

/// A rule that cannot be applied.
#[derive(Debug)]
pub(crate) enum BadRule {
    /// The rule, which may be a password, and what is wrong with it.
    Refused(String, &'static str),
    /// The first word of a selector that is never closed.
    Unclosed(String),
}

impl User {
    /// A user who is off, and may do nothing. `all_channels` is what `acl-pubsub-default` says.
    pub(crate) fn new(name: &str, all_channels: bool) -> Result<Self, &'static str> {
        if !is_one_word(name) || name.is_empty() {
            return Err("Usernames can't contain spaces or null characters");
        }
        Ok(Self {
            name: name.to_owned(),
            is_enabled: false,
            needs_no_password: false,
            skips_sanitizing: false,
            password_hashes: Vec::new(),
            selectors: vec![Selector::new(all_channels)],
        })
    }

    pub(crate) fn without_rights(&self) -> Self {
        Self { is_enabled: false, selectors: vec![Selector::new(false)], ..self.clone() }
    }

    /// Applies rules in order, up to the first that is bad. A selector may be spread over several words.
    pub(crate) fn apply(&mut self, words: &[impl AsRef<[u8]>], all_channels: bool) -> Result<(), BadRule> {
        let mut words = words.iter().map(AsRef::as_ref);
        while let Some(first) = words.next() {
            let mut rule = first.to_vec();
            while rule.starts_with(b"(") && !rule.ends_with(b")") {
                rule.push(b' ');
                rule.extend(words.next().ok_or_else(|| BadRule::Unclosed(first.quoted().into()))?);
            }
            self.apply_one(&rule, all_channels).map_err(|problem| BadRule::Refused(rule.quoted().into(), problem))?;
        }
        Ok(())
    }

    fn apply_one(&mut self, rule: &[u8], all_channels: bool) -> Result<(), &'static str> {
        let text = |bytes| str::from_utf8(bytes).map_err(|_| SYNTAX);
        match rule {
            [] => {}
            [b'>', password @ ..] => self.add_password(hash(password)),
            [b'#', digits @ ..] => self.add_password(checked_hash(digits)?),
            [b'<', password @ ..] => self.remove_password(&hash(password))?,
            [b'!', digits @ ..] => self.remove_password(&checked_hash(digits)?)?,
            [b'(', rules @ .., b')'] => {
                let mut selector = Selector::new(all_channels);
                for rule in text(rules)?.split_ascii_whitespace() {
                    // In a file, such a rule would end the selector.
                    if rule.ends_with(')') { Err(SYNTAX) } else { selector.apply(rule) }?;
                }
                self.selectors.push(selector);
            }
            _ if rule.is("on") || rule.is("off") => self.is_enabled = rule.is("on"),
            _ if rule.is("nopass") || rule.is("resetpass") => {
                (self.needs_no_password, self.password_hashes) = (rule.is("nopass"), Vec::new());
            }
            _ if rule.is("sanitize-payload") => self.skips_sanitizing = false,
            _ if rule.is("skip-sanitize-payload") => self.skips_sanitizing = true,
            _ if rule.is("clearselectors") => self.selectors.truncate(1),
            _ if rule.is("reset") => *self = Self::new(&self.name, all_channels)?,
            _ => self.selectors[0].apply(text(rule)?)?,
        }
        Ok(())
    }

    fn add_password(&mut self, hash: String) {
        self.needs_no_password = false;
        if !self.password_hashes.contains(&hash) {
            self.password_hashes.push(hash);
        }
    }

    fn remove_password(&mut self, hash: &str) -> Result<(), &'static str> {
        let place = self.password_hashes.iter().position(|known| known == hash);
        self.password_hashes.remove(place.ok_or("The password you are trying to remove from the user does not exist")?);
        Ok(())
    }

    /// An empty password means that none is needed.
    pub(super) fn set_only_password(&mut self, password: &str) {
        self.needs_no_password = password.is_empty();
        self.password_hashes = if password.is_empty() { Vec::new() } else { vec![hash(password.as_bytes())] };
    }

    pub(crate) fn has_password(&self, password: &[u8]) -> bool {
        let given = hash(password);
        self.password_hashes.iter().any(|known| constant_time_eq(known.as_bytes(), given.as_bytes()))
    }

    pub(crate) fn accepts(&self, password: &[u8]) -> bool {
        self.is_enabled && (self.needs_no_password || self.has_password(password))
    }

    pub(crate) fn needs_no_password(&self) -> bool {
        self.needs_no_password
    }

    /// Whether anyone can be this user.
    #[inline]
    pub(crate) fn is_open(&self) -> bool {
        self.is_enabled && self.needs_no_password
    }

    pub(crate) fn allows_everything(&self) -> bool {
        self.selectors.iter().any(Selector::allows_everything)
    }

    /// `args` has the command's arity.
    pub(crate) fn check<'a>(&self, command: &Profile, args: Args<'a>) -> Result<(), Denial<'a>> {
        // The reason that is reported is that of the selector which came nearest to allowing the command.
        let progress = |denial: Denial<'_>| match denial {
            Denial::Command => 0,
            Denial::Key(word) | Denial::Channel(word) => args.iter().take_while(|it| !std::ptr::eq(**it, word)).count(),
        };
        let mut nearest = Denial::Command;
        for selector in &self.selectors {
            match selector.check(command, args) {
                Ok(()) => return Ok(()),
                Err(denial) => nearest = std::cmp::max_by_key(nearest, denial, |denial| progress(*denial)),
            }
        }
        Err(nearest)
    }

    /// Whether the user may run a command that also reads keys which it does not name.
    pub(crate) fn may_read_any_key_in(&self, command: &Profile, args: Args<'_>) -> bool {
        self.selectors.iter().any(|selector| selector.reads_every_key() && selector.check(command, args).is_ok())
    }

    pub(crate) fn allows_channel(&self, name: &[u8], is_pattern: bool) -> bool {
        self.selectors.iter().any(|selector| selector.allows_channel(name, is_pattern))
    }

    pub(crate) fn flags(&self) -> Vec<&'static str> {
        let sanitizing = if self.skips_sanitizing { "skip-sanitize-payload" } else { "sanitize-payload" };
        let state = if self.is_enabled { "on" } else { "off" };
        [Some(state), self.needs_no_password.then_some("nopass"), Some(sanitizing)].into_iter().flatten().collect()
    }

    pub(crate) fn password_hashes(&self) -> &[String] {
        &self.password_hashes
    }

    pub(crate) fn selectors(&self) -> &[Selector] {
        &self.selectors
    }

    /// The line of an ACL file that defines this user.
    pub(crate) fn line(&self) -> String {
        let mut words = vec!["user".to_owned(), self.name.clone()];
        words.extend(self.flags().into_iter().map(str::to_owned));
        words.extend(self.password_hashes.iter().map(|hash| format!("#{hash}")));
        words.extend(self.selectors[0].rules());
        words.extend(self.selectors[1..].iter().map(|selector| format!("({})", selector.rules().join(" "))));
        words.join(" ")
    }
}

fn hash(password: &[u8]) -> String {
    crate::number::hexadecimal(&Sha256::digest(password))
}

fn checked_hash(digits: &[u8]) -> Result<String, &'static str> {
    if digits.len() != 64 || !digits.iter().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f')) {
        return Err(
            "The password hash must be exactly 64 characters and contain only lowercase hexadecimal characters",
        );
    }
    Ok(String::from_utf8_lossy(digits).into_owned())
}
