//! Which user each client is, and the log of what has been refused.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use super::Node;
use super::clients::{Close, Role};
use super::pubsub::PATTERNS;
use crate::acl::User;
use crate::engine::session::{Login, Session};

/// A refusal is counted with an earlier one that is the same, among this many and within this time.
const MERGE_DEPTH: usize = 10;
const MERGE_TIME: Duration = Duration::from_secs(60);
/// Of a key's, a channel's or a user's name.
const MAX_NAME_BYTES: usize = 256;

/// What was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::engine) enum Reason {
    Auth,
    Command,
    Key,
    Channel,
}

#[derive(Debug, Default)]
pub(in crate::engine) struct AccessLog {
    /// The newest is first.
    pub(in crate::engine) records: VecDeque<Record>,
    next_id: usize,
}

#[derive(Debug)]
pub(in crate::engine) struct Record {
    pub(in crate::engine) id: usize,
    pub(in crate::engine) count: usize,
    pub(in crate::engine) created_at: Duration,
    pub(in crate::engine) updated_at: Duration,
    pub(in crate::engine) refusal: Refusal,
    /// The latest client's line of `CLIENT LIST`.
    pub(in crate::engine) client: String,
}

#[derive(Debug, PartialEq)]
pub(in crate::engine) struct Refusal {
    pub(in crate::engine) reason: Reason,
    /// `toplevel`, `multi` or `lua`.
    pub(in crate::engine) context: &'static str,
    pub(in crate::engine) object: Vec<u8>,
    pub(in crate::engine) user: Vec<u8>,
}

impl Refusal {
    pub(in crate::engine) fn new(reason: Reason, context: &'static str, object: &[u8], user: &[u8]) -> Self {
        let [object, user] = [object, user].map(|name| name[..name.len().min(MAX_NAME_BYTES)].to_vec());
        Self { reason, context, object, user }
    }
}

impl Node {
    pub(in crate::engine) fn log_refusal(&mut self, refusal: Refusal, client: String) {
        self.stats.refusals[refusal.reason as usize] += 1;
        let (log, now) = (&mut self.access_log, self.now);
        let is_same = |record: &Record| record.refusal == refusal && now.abs_diff(record.updated_at) <= MERGE_TIME;
        let earlier =
            log.records.iter().take(MERGE_DEPTH).position(is_same).and_then(|place| log.records.remove(place));
        let (id, count, created_at) = earlier.map_or((log.next_id, 1, now), |it| (it.id, it.count + 1, it.created_at));
        log.next_id += usize::from(count == 1);
        log.records.push_front(Record { id, count, created_at, updated_at: now, refusal, client });
        log.records.truncate(self.config.acl_log_len);
    }

    /// The login of a client that has just connected, or has sent `RESET`.
    pub(in crate::engine) fn first_login(&self) -> Login {
        let user = self.config.users.default_user();
        Login::new(user.clone(), user.is_open())
    }

    /// Brings every client's rights up to date after the users have changed. A client is closed if its user has gone,
    /// or may no longer hear what it subscribes to. `caller` is the session that is not in the directory meanwhile.
    pub(in crate::engine) fn refresh_logins(&mut self, caller: &mut Session) {
        let clients: Vec<_> =
            self.clients.open().filter(|(_, it)| it.role != Role::Primary).map(|(id, _)| id).collect();
        for id in clients {
            let client = &mut self.clients[id];
            let login = &mut client.session.as_deref_mut().unwrap_or(caller).login;
            let user = self.config.users.get(login.user.name.as_bytes());
            if user.is_some_and(|user| Arc::ptr_eq(user, &login.user)) {
                continue;
            }
            let may_listen = |user: &User| {
                let mut kinds = client.subscriptions.iter().enumerate();
                kinds.all(|(kind, names)| names.iter().all(|name| user.allows_channel(name, kind == PATTERNS)))
            };
            let may_stay = user.is_some_and(|user| may_listen(user));
            // The rest of a transaction or a script may still run, and must find that its user has no rights.
            let user = user.cloned().unwrap_or_else(|| Arc::new(login.user.without_rights()));
            *login = Login::new(user.clone(), login.is_authenticated || user.is_open());
            if !may_stay {
                self.clients.close(id, if id == caller.client { Close::Graceful } else { Close::Abort });
            }
        }
        // What a client may send depends on whether it has authenticated.
        self.clients.list_all_for_delivery();
    }
}
