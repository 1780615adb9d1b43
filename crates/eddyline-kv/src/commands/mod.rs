//! The commands on data, one module for each family.

use crate::table::Command;

/// Each family's rows, under the category that `COMMAND` reports for it.
pub(crate) const FAMILIES: &[(&str, &[Command])] = &[];
