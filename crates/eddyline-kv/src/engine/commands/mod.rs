//! The commands that need more than the keyspace, and the table that joins them with the commands on data.

mod acl;
mod clients;
mod configure;
mod connection;
mod databases;
mod functions;
mod info;
mod introspection;
mod key_specifications;
mod latency;
mod memory;
mod migrate;
mod persistence;
mod probes;
mod pubsub;
mod replication;
mod replication_info;
mod scripting;
mod slowlog;
mod tracking;
mod transaction;

use std::sync::LazyLock;

pub(super) use self::info::resident_bytes;
pub(super) use self::migrate::finish_migrations;
pub(super) use self::scripting::continue_script;
use super::context::{Index, Run, ServerCommand};
use crate::table::Flags;

/// Each family's rows, under the category that they share. Only those flagged `ADMIN` are in `admin`.
const FAMILIES: &[(&str, &[ServerCommand])] = &[
    ("connection", connection::COMMANDS),
    ("connection", clients::COMMANDS),
    ("connection", tracking::COMMANDS),
    ("connection", replication::COMMANDS),
    ("connection", introspection::COMMANDS),
    ("keyspace", databases::COMMANDS),
    ("keyspace", migrate::COMMANDS),
    ("admin", configure::COMMANDS),
    ("admin", persistence::COMMANDS),
    ("admin", slowlog::COMMANDS),
    ("admin", acl::COMMANDS),
    ("admin", latency::COMMANDS),
    ("admin", memory::COMMANDS),
    ("admin", probes::COMMANDS),
    ("dangerous", info::COMMANDS),
    ("pubsub", pubsub::COMMANDS),
    ("scripting", scripting::COMMANDS),
    ("scripting", functions::COMMANDS),
    ("transaction", transaction::COMMANDS),
];

/// A command for the operator, which scripts may not call.
const ADMIN: Flags = Flags::ADMIN.union(Flags::NOSCRIPT);

/// Commands reach this through their context, so that none of them depends on the list of all.
pub(super) static INDEX: LazyLock<Index> = LazyLock::new(index);

pub(super) fn index() -> Index {
    let mut index = Index::new(Run::Server(introspection::help));
    for (category, rows) in FAMILIES {
        rows.iter().for_each(|row| index.add(row.map(Run::Server), category));
    }
    for (category, rows) in crate::commands::FAMILIES {
        rows.iter().for_each(|row| index.add(row.map(Run::Data), category));
    }
    index
}
