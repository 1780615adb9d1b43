//! The scripts and functions that are loaded, and the one that is overdue.

use std::rc::Rc;
use std::time::Duration;

use crate::call::Args;
use crate::engine::session::ClientId;
use crate::error::{Error, Result};
use crate::script::{Cache, Dialect, Interpreter, Libraries, Library, Script, ScriptFlags, read_shebang};
use crate::table::Flags;

/// The flags of `EVAL_RO`.
pub(in crate::engine) const READ_ONLY_SCRIPT: Flags = Flags::NOSCRIPT.union(Flags::READONLY);

#[derive(Default)]
pub(in crate::engine) struct Scripts {
    pub(in crate::engine) cache: Cache,
    pub(in crate::engine) libraries: Libraries,
    /// One for each dialect, made when it is first needed.
    interpreters: [Option<Interpreter>; 2],
    /// A run that has passed `busy-reply-threshold`, between two of its slices.
    pub(in crate::engine) overdue: Option<Box<ScriptRun>>,
}

/// One run of a script.
pub(in crate::engine) struct ScriptRun {
    pub(in crate::engine) script: Rc<Script>,
    pub(in crate::engine) dialect: Dialect,
    pub(in crate::engine) client: ClientId,
    pub(in crate::engine) started_at: Duration,
    /// The words that started it. They are kept only for a function that is overdue.
    pub(in crate::engine) command: Vec<Vec<u8>>,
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

    /// What clients are told while a script is overdue.
    #[cold]
    pub(in crate::engine) fn busy_error(&self) -> Error {
        let is_function = self.overdue.as_ref().is_some_and(|run| run.dialect == Dialect::Functions);
        let kind = if is_function { "FUNCTION" } else { "SCRIPT" };
        format!("BUSY Redis is busy running a script. You can only call {kind} KILL or SHUTDOWN NOSAVE.").into()
    }

    /// The size of Lua's heaps.
    pub(in crate::engine) fn used_memory(&self) -> usize {
        self.interpreters.iter().flatten().map(Interpreter::used_memory).sum()
    }

    /// The flags of the command `name`, whose row has `flags`. A script that declares `no-writes` has fewer.
    pub(in crate::engine) fn flags_of(&self, name: &str, flags: Flags, args: Args<'_>) -> Flags {
        let declared = match name {
            "eval" => read_shebang(args[1]).ok().and_then(|(declared, _)| declared),
            "evalsha" => self.cache.find(args[1]).and_then(|script| script.flags),
            "fcall" => self.libraries.function(args[1]).and_then(|function| function.flags),
            _ => None,
        };
        if declared.is_some_and(|declared| declared.contains(ScriptFlags::NO_WRITES)) {
            READ_ONLY_SCRIPT
        } else {
            flags
        }
    }

    /// Ends a script that a panic has left in the middle of its run. Other clients' scripts stay loaded, unless the
    /// panic was the interpreter's own.
    pub(in crate::engine) fn recover(&mut self) {
        for dialect in [Dialect::Scripts, Dialect::Functions] {
            if !self.is_busy() && self.interpreters[dialect as usize].as_mut().is_some_and(|it| !it.abandon_script()) {
                self.flush(dialect);
            }
        }
    }

    pub(in crate::engine) fn flush(&mut self, dialect: Dialect) {
        match dialect {
            Dialect::Scripts => self.cache = Cache::default(),
            Dialect::Functions => self.libraries = Libraries::default(),
        }
        self.interpreters[dialect as usize] = None;
    }

    #[inline]
    pub(in crate::engine) fn interpreter(&mut self, dialect: Dialect) -> &mut Interpreter {
        self.interpreters[dialect as usize].as_mut().expect("a script has been compiled")
    }

    /// With `keep`, the script stays until it is flushed.
    pub(in crate::engine) fn load(&mut self, source: &[u8], keep: bool, memory_limit: usize) -> Result<Rc<Script>> {
        self.cache.load(started(&mut self.interpreters, Dialect::Scripts, memory_limit)?, source, keep)
    }

    /// Makes a library, which is not yet among the others.
    pub(in crate::engine) fn load_library(&mut self, source: &[u8], memory_limit: usize) -> Result<Library> {
        Library::load(started(&mut self.interpreters, Dialect::Functions, memory_limit)?, source)
    }
}

fn started(
    interpreters: &mut [Option<Interpreter>],
    dialect: Dialect,
    memory_limit: usize,
) -> Result<&mut Interpreter> {
    Ok(match &mut interpreters[dialect as usize] {
        Some(interpreter) => interpreter,
        none => none.insert(Interpreter::new(dialect, memory_limit)?),
    })
}
