//! Compiled scripts, by the SHA-1 of their source.
//!
//! Programs that paste values into their source make new scripts for ever. So those that came by `EVAL` are kept within
//! a count and a share of Lua's memory, and the ones that have not run lately make way.

use std::cell::Cell;
use std::collections::{HashMap, VecDeque};
use std::rc::Rc;

use super::{Interpreter, Script, read_shebang};
use crate::error::Result;
use crate::number::hexadecimal;

const MAX_EVALUATED: usize = 10_000;

/// Lower-case hexadecimal.
type Sha = [u8; 40];

#[derive(Debug, Default)]
pub(crate) struct Cache {
    scripts: HashMap<Sha, Cached>,
    /// Scripts that came by `EVAL`, in the order in which they are considered for eviction.
    evaluated: VecDeque<Sha>,
    evaluated_bytes: usize,
    loaded_bytes: usize,
}

#[derive(Debug)]
struct Cached {
    script: Rc<Script>,
    /// About how much of Lua's memory it holds.
    bytes: usize,
    /// It came by `SCRIPT LOAD`, so it stays until `SCRIPT FLUSH`.
    is_loaded: bool,
    /// It has been asked for since it was last considered for eviction.
    is_used: Cell<bool>,
}

impl Cache {
    pub(crate) fn len(&self) -> usize {
        self.scripts.len()
    }

    pub(crate) fn find(&self, sha: &[u8]) -> Option<Rc<Script>> {
        let mut sha = Sha::try_from(sha).ok()?;
        sha.make_ascii_lowercase();
        let cached = self.scripts.get(&sha)?;
        cached.is_used.set(true);
        Some(cached.script.clone())
    }

    /// Compiles `source`, unless it is known already. With `keep` it is never evicted.
    pub(crate) fn load(&mut self, interpreter: &mut Interpreter, source: &[u8], keep: bool) -> Result<Rc<Script>> {
        let (sha, limit) = (sha1_hex(source), interpreter.memory_limit);
        if let Some(cached) = self.scripts.get(&sha) {
            cached.is_used.set(true);
        } else {
            self.evict(limit / 8, source.len());
            let (flags, body) = read_shebang(source)?;
            let before = interpreter.used_memory();
            let script = Rc::new(interpreter.compile(String::from_utf8_lossy(&sha).into(), flags, body)?);
            // A collection meanwhile hides some of the growth.
            let bytes = interpreter.used_memory().saturating_sub(before).max(source.len());
            self.scripts.insert(sha, Cached { script, bytes, is_loaded: false, is_used: Cell::new(false) });
            self.evaluated.push_back(sha);
            self.evaluated_bytes += bytes;
        }
        let cached = self.scripts.get_mut(&sha).expect("it is cached by now");
        if keep && !cached.is_loaded {
            if self.loaded_bytes + cached.bytes > limit / 2 {
                return Err(
                    "ERR loaded scripts would take over half of lua-memory-limit; SCRIPT FLUSH removes them".into()
                );
            }
            cached.is_loaded = true;
            self.evaluated_bytes -= cached.bytes;
            self.loaded_bytes += cached.bytes;
            if let Some(place) = self.evaluated.iter().rposition(|queued| *queued == sha) {
                self.evaluated.remove(place);
            }
        }
        Ok(cached.script.clone())
    }

    /// Makes room for one more script. A script that has been used goes to the back of the queue instead, once.
    fn evict(&mut self, max_bytes: usize, wanted_bytes: usize) {
        while (self.evaluated.len() >= MAX_EVALUATED || self.evaluated_bytes + wanted_bytes > max_bytes)
            && let Some(sha) = self.evaluated.pop_front()
        {
            if self.scripts[&sha].is_used.take() {
                self.evaluated.push_back(sha);
            } else if let Some(evicted) = self.scripts.remove(&sha) {
                self.evaluated_bytes -= evicted.bytes;
            }
        }
    }
}

pub(super) fn sha1_hex(bytes: &[u8]) -> Sha {
    let digits = hexadecimal(&sha1_smol::Sha1::from(bytes).digest().bytes());
    digits.as_bytes().try_into().expect("a SHA-1 has 20 bytes")
}
