//! Users, and the rules that say what each may do. The rules are written as in Redis.

mod selector;
mod user;

use std::collections::BTreeMap;
use std::sync::Arc;

pub(crate) use self::selector::{Denial, Selector};
pub(crate) use self::user::{BadRule, User};

/// The user that a connection starts as.
pub(crate) const DEFAULT_USER: &str = "default";

/// Every user. The default one is always among them.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Users {
    default: Arc<User>,
    others: BTreeMap<String, Arc<User>>,
}

impl Users {
    /// Only a default user who may do everything, after giving `password` if that is not empty.
    pub(crate) fn new(password: &str) -> Self {
        let mut user = User::new(DEFAULT_USER, true).expect("the name is valid");
        user.apply(&["on", "allkeys", "allcommands"], true).expect("the rules are valid");
        user.set_only_password(password);
        Self { default: Arc::new(user), others: BTreeMap::new() }
    }

    #[inline]
    pub(crate) fn default_user(&self) -> &Arc<User> {
        &self.default
    }

    pub(crate) fn set_default_password(&mut self, password: &str) {
        Arc::make_mut(&mut self.default).set_only_password(password);
    }

    pub(crate) fn get(&self, name: &[u8]) -> Option<&Arc<User>> {
        match str::from_utf8(name).ok()? {
            DEFAULT_USER => Some(&self.default),
            name => self.others.get(name),
        }
    }

    /// In the order of their names.
    pub(crate) fn all(&self) -> Vec<&User> {
        let mut all: Vec<_> = self.others.values().chain([&self.default]).map(|user| &**user).collect();
        all.sort_by_key(|user| &user.name);
        all
    }

    /// Adds a user, in place of any that has the name.
    pub(crate) fn insert(&mut self, user: User) {
        if user.name == DEFAULT_USER {
            self.default = Arc::new(user);
        } else {
            self.others.insert(user.name.clone(), Arc::new(user));
        }
    }

    /// Returns whether there was such a user, other than the default one.
    pub(crate) fn remove(&mut self, name: &[u8]) -> bool {
        str::from_utf8(name).is_ok_and(|name| self.others.remove(name).is_some())
    }
}

/// Whether a name or a pattern can be written as one word of a file.
fn is_one_word(text: &str) -> bool {
    !text.contains(|letter: char| matches!(letter, '\0' | ' ' | '\t'..='\r'))
}
