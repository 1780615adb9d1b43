//! Where users come from: `user` lines in the settings, or an ACL file, which has only such lines.

use std::collections::BTreeSet;
use std::path::Path;

use super::rewrite::replace_file;
use super::source::{Directive, lines};
use super::{Config, ConfigError};
use crate::acl::{BadRule, DEFAULT_USER, User, Users};

impl Config {
    /// Sets the users up, once every other setting has been read.
    pub(super) fn start_users(&mut self, directives: &[Directive]) -> Result<(), ConfigError> {
        let lines: Vec<_> = directives.iter().filter(|directive| directive.name == "user").collect();
        let (users, place) = match lines.first() {
            Some(line) if !self.acl_file.is_empty() => {
                return Err(line.error("users come either from these lines or from `aclfile`, and both are given"));
            }
            None if self.acl_file.is_empty() => return Ok(()),
            None => (self.read_acl_file()?, &self.acl_file),
            Some(first) => {
                let default = lines.iter().find(|line| defines_default_user(line));
                (self.define_users(lines.iter().copied())?, &default.unwrap_or(first).place)
            }
        };
        // Redis would start with no password at all.
        if !self.password.is_empty() && users.default_user().is_open() {
            let reason = "`user`: the default user has `nopass`, which would undo `requirepass`; remove one of them";
            return Err(ConfigError { place: place.clone(), reason: reason.to_owned() });
        }
        self.change_users(|old| *old = users);
        Ok(())
    }

    /// `requirepass` is forgotten if the change leaves the default user without that password.
    pub(crate) fn change_users<T>(&mut self, change: impl FnOnce(&mut Users) -> T) -> T {
        let outcome = change(&mut self.users);
        if !self.users.default_user().has_password(self.password.as_bytes()) {
            self.password.clear();
        }
        outcome
    }

    /// The users of `aclfile`. If it has no default user, that one is as `requirepass` says, and never
    /// loses its protection for want of that setting.
    pub(crate) fn read_acl_file(&self) -> Result<Users, ConfigError> {
        let path = &self.acl_file;
        let unreadable =
            |cause| ConfigError { place: "`aclfile`".to_owned(), reason: format!("cannot read {path}: {cause}") };
        let (text, mut directives) = (std::fs::read(path).map_err(unreadable)?, Vec::new());
        for (line, number) in lines(&text).zip(1..).filter(|(line, _)| !line.trim_ascii_start().starts_with(b"#")) {
            let place = format!("{path}, line {number}");
            let error = |reason: &str| ConfigError { place: place.clone(), reason: reason.to_owned() };
            // Quotes mean nothing here, so they can be part of a password.
            let mut words = str::from_utf8(line).map_err(|_| error("the text is not UTF-8"))?.split_ascii_whitespace();
            match words.next() {
                Some(word) if word.eq_ignore_ascii_case("user") => {
                    directives.push(Directive {
                        place,
                        name: "user".into(),
                        values: words.map(str::to_owned).collect(),
                    });
                }
                Some(_) => return Err(error("the line should start with `user` and a name")),
                None => {}
            }
        }
        let mut users = self.define_users(&directives)?;
        if self.is_protected_by_rules_alone() && !directives.iter().any(defines_default_user) {
            users.insert(User::clone(self.users.default_user()));
        }
        Ok(users)
    }

    /// Whether the default user is closed to strangers though `requirepass` is empty, as after `ACL SETUSER` has
    /// replaced that password.
    pub(super) fn is_protected_by_rules_alone(&self) -> bool {
        self.password.is_empty() && !self.users.default_user().is_open()
    }

    pub(crate) fn write_acl_file(&self) -> std::io::Result<()> {
        let text: String = self.users.all().iter().map(|user| user.line() + "\n").collect();
        replace_file(Path::new(&self.acl_file), text.as_bytes())
    }

    pub(super) fn define_users<'a>(
        &self,
        lines: impl IntoIterator<Item = &'a Directive>,
    ) -> Result<Users, ConfigError> {
        let (mut users, mut names) = (Users::new(&self.password), BTreeSet::new());
        for line in lines {
            let (name, rules) = line.values.split_first().ok_or_else(|| line.error("the user has no name"))?;
            if !names.insert(name) {
                return Err(line.error(&format!("Duplicate user '{name}' found")));
            }
            let mut user =
                User::new(name, self.new_users_have_all_channels()).map_err(|problem| line.error(problem))?;
            user.apply(rules, self.new_users_have_all_channels()).map_err(|bad| match bad {
                BadRule::Unclosed(start) => line.error(&format!("the selector that starts with `{start}` has no `)`")),
                BadRule::Refused(rule, problem) if rule.starts_with(['+', '-', '~', '%', '&']) => {
                    line.error(&format!("`{}`: {problem}", rule.escape_debug()))
                }
                // It may be a password, or a part of one that has a space.
                BadRule::Refused(rule, problem) => {
                    let before = rules.iter().take_while(|word| !rule.starts_with(word.as_str())).count();
                    line.error(&format!("word {} after the name {name}: {problem}", rules.len().min(before + 1)))
                }
            })?;
            users.insert(user);
        }
        Ok(users)
    }
}

fn defines_default_user(line: &Directive) -> bool {
    line.values.first().is_some_and(|name| name == DEFAULT_USER)
}
