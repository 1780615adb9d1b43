//! A selector: one set of commands, keys and channels. A user may run what any one of its selectors allows in full.

use super::is_one_word;
use crate::call::{Arg, Args};
use crate::catalog::{self, Categories, KeyUse, Profile};
use crate::glob;

pub(super) const SYNTAX: &str = "Syntax error";
const UNKNOWN: &str = "Unknown command or category name in ACL";

/// Why a command may not run. Of several selectors' reasons, the later kind says more.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Denial<'a> {
    Command,
    Key(&'a [u8]),
    Channel(&'a [u8]),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Selector {
    /// Whether a command that no rule names is allowed.
    allows_all_commands: bool,
    /// The last one that names a command decides.
    commands: Vec<CommandRule>,
    allows_all_keys: bool,
    keys: Vec<KeyRule>,
    allows_all_channels: bool,
    channels: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
struct CommandRule {
    allows: bool,
    /// In lower case: `get`, `config|get`, `select|0` or `@read`.
    name: String,
    /// What a name that starts with `@` stands for.
    category: Categories,
}

impl CommandRule {
    fn parse(allows: bool, name: &str) -> Result<Self, &'static str> {
        let name = name.to_ascii_lowercase();
        let category = name.strip_prefix('@').map(|category| Categories::named(category).ok_or(UNKNOWN)).transpose()?;
        match name.rsplit_once('|') {
            _ if category.is_some() || catalog::is_command(&name) => {}
            // What follows the bar is the command's first argument.
            Some(("cluster", argument)) if is_one_word(argument) => {}
            Some((command, argument)) if allows && catalog::is_command(command) => {
                if command.contains('|') {
                    return Err("Allowing first-arg of a subcommand is not supported");
                } else if argument.is_empty() || !is_one_word(argument) {
                    return Err(SYNTAX);
                } else if catalog::has_subcommands(command) {
                    return Err(UNKNOWN);
                }
            }
            _ => return Err(UNKNOWN),
        }
        Ok(Self { allows, name, category: category.unwrap_or_default() })
    }

    fn names(&self, command: &Profile, args: Args<'_>) -> bool {
        let first_argument = || self.name.strip_prefix(command.name)?.strip_prefix('|');
        self.category.intersects(command.categories)
            || is_or_contains(&self.name, command.name)
            || first_argument().zip(args.get(1)).is_some_and(|(wanted, given)| given.is(wanted))
    }
}

/// Whether `name` is `container`, or one of its subcommands.
fn is_or_contains(container: &str, name: &str) -> bool {
    name.strip_prefix(container).is_some_and(|rest| rest.is_empty() || rest.starts_with('|'))
}

#[derive(Clone, Debug, PartialEq)]
struct KeyRule {
    pattern: String,
    may_read: bool,
    may_write: bool,
}

impl Selector {
    pub(super) fn new(allows_all_channels: bool) -> Self {
        Self { allows_all_channels, ..Self::default() }
    }

    pub(super) fn apply(&mut self, rule: &str) -> Result<(), &'static str> {
        match (rule.to_ascii_lowercase().as_str(), rule.split_at_checked(1).ok_or(SYNTAX)?) {
            (word @ ("allkeys" | "~*" | "resetkeys"), _) => {
                (self.allows_all_keys, self.keys) = (word != "resetkeys", vec![])
            }
            (word @ ("allchannels" | "&*" | "resetchannels"), _) => {
                (self.allows_all_channels, self.channels) = (word != "resetchannels", Vec::new());
            }
            ("allcommands" | "+@all", _) => (self.allows_all_commands, self.commands) = (true, Vec::new()),
            ("nocommands" | "-@all", _) => (self.allows_all_commands, self.commands) = (false, Vec::new()),
            (_, ("~", pattern)) => self.add_keys("RW", pattern)?,
            (_, ("%", rest)) => {
                rest.split_once('~').ok_or(SYNTAX).and_then(|(rights, it)| self.add_keys(rights, it))?
            }
            (_, ("&", pattern)) => self.add_channels(pattern)?,
            (_, (sign @ ("+" | "-"), name)) => {
                let rule = CommandRule::parse(sign == "+", name)?;
                self.commands.retain(|earlier| !is_or_contains(&rule.name, &earlier.name));
                self.commands.push(rule);
            }
            _ => return Err(SYNTAX),
        }
        Ok(())
    }

    fn add_keys(&mut self, rights: &str, pattern: &str) -> Result<(), &'static str> {
        if self.allows_all_keys {
            return Err(
                "Adding a pattern after the * pattern (or the 'allkeys' flag) is not valid and does not have any \
                effect. Try 'resetkeys' to start with an empty list of patterns",
            );
        }
        let (may_read, may_write) = match rights.to_ascii_uppercase().as_str() {
            _ if !is_one_word(pattern) => return Err(SYNTAX),
            "R" => (true, false),
            "W" => (false, true),
            "RW" | "WR" => (true, true),
            _ => return Err(SYNTAX),
        };
        match self.keys.iter_mut().find(|rule| rule.pattern == pattern) {
            Some(rule) => (rule.may_read, rule.may_write) = (rule.may_read || may_read, rule.may_write || may_write),
            None => self.keys.push(KeyRule { pattern: pattern.to_owned(), may_read, may_write }),
        }
        // That is written `~*`, after which no other pattern can be read back.
        if self.keys.iter().any(|rule| rule.pattern == "*" && rule.may_read && rule.may_write) {
            (self.allows_all_keys, self.keys) = (true, Vec::new());
        }
        Ok(())
    }

    fn add_channels(&mut self, pattern: &str) -> Result<(), &'static str> {
        if self.allows_all_channels {
            return Err(
                "Adding a pattern after the * pattern (or the 'allchannels' flag) is not valid and does not have \
                any effect. Try 'resetchannels' to start with an empty list of channels",
            );
        }
        if !is_one_word(pattern) {
            return Err(SYNTAX);
        }
        if !self.channels.iter().any(|known| known == pattern) {
            self.channels.push(pattern.to_owned());
        }
        Ok(())
    }

    pub(super) fn allows_everything(&self) -> bool {
        let allows_commands = self.allows_all_commands && self.commands.iter().all(|rule| rule.allows);
        allows_commands && self.allows_all_keys && self.allows_all_channels
    }

    /// `args` has the command's arity.
    pub(super) fn check<'a>(&self, command: &Profile, args: Args<'a>) -> Result<(), Denial<'a>> {
        let rule = self.commands.iter().rfind(|rule| rule.names(command, args));
        if !rule.map_or(self.allows_all_commands, |rule| rule.allows) && !command.is_open {
            return Err(Denial::Command);
        }
        // A command whose keys cannot be found fails before it uses any.
        if !self.allows_all_keys
            && let Some((key, _)) = command.keys(args).and_then(|mut keys| keys.find(|it| !self.allows_key(it.0, it.1)))
        {
            return Err(Denial::Key(key));
        }
        let (channels, are_patterns) = match command.name {
            "publish" | "spublish" => (&args[1..2], false),
            "subscribe" | "ssubscribe" => (&args[1..], false),
            "psubscribe" => (&args[1..], true),
            _ => return Ok(()),
        };
        channels
            .iter()
            .find(|name| !self.allows_channel(name, are_patterns))
            .map_or(Ok(()), |it| Err(Denial::Channel(it)))
    }

    fn allows_key(&self, key: &[u8], usage: KeyUse) -> bool {
        self.keys.iter().any(|rule| {
            (rule.may_read || !usage.reads())
                && (rule.may_write || !usage.writes())
                && glob::matches(rule.pattern.as_bytes(), key)
        })
    }

    pub(super) fn reads_every_key(&self) -> bool {
        self.allows_all_keys || self.keys.iter().any(|rule| rule.may_read && rule.pattern == "*")
    }

    /// A pattern is allowed only if a rule has the very same one.
    pub(super) fn allows_channel(&self, name: &[u8], is_pattern: bool) -> bool {
        let fits = |rule: &[u8]| if is_pattern { rule == name } else { glob::matches(rule, name) };
        self.allows_all_channels || self.channels.iter().any(|rule| fits(rule.as_bytes()))
    }

    pub(crate) fn command_rules(&self) -> Vec<String> {
        let sign = |allows| if allows { '+' } else { '-' };
        let rules = self.commands.iter().map(|rule| format!("{}{}", sign(rule.allows), rule.name));
        [format!("{}@all", sign(self.allows_all_commands))].into_iter().chain(rules).collect()
    }

    pub(crate) fn key_rules(&self) -> Vec<String> {
        let rules = self.keys.iter().map(|KeyRule { pattern, may_read, may_write }| match (may_read, may_write) {
            (true, true) => format!("~{pattern}"),
            (true, false) => format!("%R~{pattern}"),
            (false, _) => format!("%W~{pattern}"),
        });
        rules.chain(self.allows_all_keys.then(|| "~*".to_owned())).collect()
    }

    pub(crate) fn channel_rules(&self) -> Vec<String> {
        let rules = self.channels.iter().map(|pattern| format!("&{pattern}"));
        rules.chain(self.allows_all_channels.then(|| "&*".to_owned())).collect()
    }

    /// The rules that make this selector from a new one.
    pub(super) fn rules(&self) -> Vec<String> {
        let reset = (!self.allows_all_channels).then(|| "resetchannels".to_owned());
        [self.key_rules(), reset.into_iter().collect(), self.channel_rules(), self.command_rules()].concat()
    }
}
