//! Compiled scripts, by the SHA-1 of their source.

use std::collections::{HashMap, VecDeque};
use std::rc::Rc;

use mlua::RegistryKey;

use super::Interpreter;
use crate::call::Arg;
use crate::error::Result;

/// How many scripts that came by `EVAL` are kept. Programs that paste values into their source make them for ever.
const MAX_EVALUATED: usize = 10_000;

/// A compiled script.
#[derive(Debug)]
pub(crate) struct Script {
    pub(crate) sha: String,
    /// Kept in Lua's registry, since mlua has room for only 8,000 direct references.
    pub(super) function: RegistryKey,
    /// What a `#!lua` line declares, if the script has one.
    pub(crate) declared: Option<Declared>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Declared {
    pub(crate) no_writes: bool,
    pub(crate) allow_oom: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Cache {
    scripts: HashMap<String, Cached>,
    /// Scripts that came by `EVAL`, oldest first.
    evaluated: VecDeque<String>,
}

#[derive(Debug)]
struct Cached {
    script: Rc<Script>,
    /// It came by `SCRIPT LOAD`, so it stays until `SCRIPT FLUSH`.
    pinned: bool,
}

impl Cache {
    pub(crate) fn len(&self) -> usize {
        self.scripts.len()
    }

    pub(crate) fn find(&self, sha: &[u8]) -> Option<Rc<Script>> {
        let mut sha: [u8; 40] = sha.try_into().ok()?;
        sha.make_ascii_lowercase();
        self.scripts.get(str::from_utf8(&sha).ok()?).map(|cached| cached.script.clone())
    }

    /// Compiles `source`, unless it is known already.
    pub(crate) fn load(&mut self, interpreter: &mut Interpreter, source: &[u8], pinned: bool) -> Result<Rc<Script>> {
        let sha = sha1_hex(source);
        if let Some(cached) = self.scripts.get_mut(&sha) {
            cached.pinned |= pinned;
            return Ok(cached.script.clone());
        }
        let (declared, body) = read_shebang(source)?;
        let script = Rc::new(Script { sha: sha.clone(), function: interpreter.compile(body)?, declared });
        if !pinned {
            self.evaluated.push_back(sha.clone());
            self.forget_oldest();
        }
        self.scripts.insert(sha, Cached { script: script.clone(), pinned });
        Ok(script)
    }

    fn forget_oldest(&mut self) {
        if self.evaluated.len() > MAX_EVALUATED
            && let Some(oldest) = self.evaluated.pop_front()
            && !self.scripts[&oldest].pinned
        {
            self.scripts.remove(&oldest);
        }
    }
}

pub(super) fn sha1_hex(bytes: &[u8]) -> String {
    sha1_smol::Sha1::from(bytes).digest().to_string()
}

/// What a script declares, and its body. That keeps the first line's ending, so that line numbers stay right.
pub(crate) fn read_shebang(source: &[u8]) -> Result<(Option<Declared>, &[u8])> {
    if !source.starts_with(b"#!") {
        return Ok((None, source));
    }
    let (line, body) = source.split_at(memchr::memchr(b'\n', source).ok_or("ERR Invalid script shebang")?);
    let mut words = line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
    if let Some(engine) = words.next().filter(|engine| *engine != b"#!lua") {
        return Err(format!("ERR Unexpected engine in script shebang: {}", engine.quoted()).into());
    }
    let mut declared = Declared::default();
    for option in words {
        let unknown = || format!("ERR Unknown lua shebang option: {}", option.quoted());
        for flag in option.strip_prefix(b"flags=").ok_or_else(unknown)?.split(|byte| *byte == b',') {
            match flag {
                b"no-writes" => declared.no_writes = true,
                b"allow-oom" => declared.allow_oom = true,
                b"" | b"allow-stale" | b"no-cluster" | b"allow-cross-slot-keys" => {}
                _ => return Err(format!("ERR Unexpected flag in script shebang: {}", flag.quoted()).into()),
            }
        }
    }
    Ok((Some(declared), body))
}
