//! The commands about connections and about the server itself.

pub(super) mod clients;
pub(super) mod configure;
pub(super) mod connection;
pub(super) mod databases;
pub(super) mod info;
pub(super) mod introspection;
pub(super) mod slowlog;

pub(super) use introspection::help;

use crate::table::Flags;

/// A command for the operator, which scripts may not call.
const ADMIN: Flags = Flags::ADMIN.union(Flags::NOSCRIPT);
