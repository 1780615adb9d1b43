//! The scripts that are loaded, and the one that is overdue.

use std::rc::Rc;

use crate::call::Args;
use crate::engine::session::ClientId;
use crate::error::Result;
use crate::script::{Cache, Interpreter, Script, read_shebang};
use crate::table::Flags;

/// The flags of `EVAL_RO`.
pub(in crate::engine) const READ_ONLY_SCRIPT: Flags = Flags::NOSCRIPT.union(Flags::READONLY);

#[derive(Default)]
pub(in crate::engine) struct Scripts {
    pub(in crate::engine) cache: Cache,
    /// Made for the first script.
    interpreter: Option<Interpreter>,
    /// A run that has passed `busy-reply-threshold`, between two of its slices.
    pub(in crate::engine) overdue: Option<Box<ScriptRun>>,
}

/// One run of a script.
pub(in crate::engine) struct ScriptRun {
    pub(in crate::engine) script: Rc<Script>,
    pub(in crate::engine) client: ClientId,
    /// The script's own choice of database, which its client does not see.
    pub(in crate::engine) db: usize,
    pub(in crate::engine) is_read_only: bool,
    /// Memory was full at the start. A script that has written all the same must be able to finish.
    pub(in crate::engine) is_out_of_memory: bool,
    pub(in crate::engine) has_written: bool,
}

impl Scripts {
    #[inline]
    pub(in crate::engine) fn is_busy(&self) -> bool {
        self.overdue.is_some()
    }

    /// The client whose script is overdue.
    pub(in crate::engine) fn busy_client(&self) -> Option<ClientId> {
        self.overdue.as_ref().map(|run| run.client)
    }

    pub(in crate::engine) fn used_memory(&self) -> usize {
        self.interpreter.as_ref().map_or(0, Interpreter::used_memory)
    }

    /// The flags of the command `name`, whose row has `flags`. A script that declares `no-writes` has fewer.
    pub(in crate::engine) fn flags_of(&self, name: &str, flags: Flags, args: Args<'_>) -> Flags {
        let declared = match name {
            "eval" => read_shebang(args[1]).ok().and_then(|(declared, _)| declared),
            "evalsha" => self.cache.find(args[1]).and_then(|script| script.declared),
            _ => None,
        };
        if declared.is_some_and(|declared| declared.no_writes) { READ_ONLY_SCRIPT } else { flags }
    }

    /// Ends a script that a panic has left in the middle of its run. Other clients' scripts stay loaded, unless the
    /// panic was the interpreter's own.
    pub(in crate::engine) fn recover(&mut self) {
        if !self.is_busy() && self.interpreter.as_mut().is_some_and(|interpreter| !interpreter.abandon_script()) {
            *self = Self::default();
        }
    }

    pub(in crate::engine) fn interpreter(&mut self) -> &mut Interpreter {
        self.interpreter.as_mut().expect("a script has been compiled")
    }

    pub(in crate::engine) fn load(&mut self, source: &[u8], pinned: bool, memory_limit: usize) -> Result<Rc<Script>> {
        let interpreter = match &mut self.interpreter {
            Some(interpreter) => interpreter,
            none => none.insert(Interpreter::new(memory_limit)?),
        };
        self.cache.load(interpreter, source, pinned)
    }
}
