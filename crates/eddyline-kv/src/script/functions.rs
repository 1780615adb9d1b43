//! Libraries of functions: named Lua code that stays until it is deleted.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;
use std::time::{Duration, Instant};

use smallvec::SmallVec;

use super::flags::split_shebang;
use super::{Interpreter, Order, Outcome, Registration, Script, Step};
use crate::call::Arg;
use crate::error::Result;

/// How long a library's body may run. Nothing else is served meanwhile.
const LOAD_TIMEOUT: Duration = Duration::from_millis(500);

#[derive(Debug)]
pub(crate) struct Library {
    pub(crate) name: String,
    pub(crate) source: Vec<u8>,
    pub(crate) functions: Vec<Function>,
}

#[derive(Debug)]
pub(crate) struct Function {
    pub(crate) script: Rc<Script>,
    pub(crate) description: Option<Vec<u8>>,
}

impl Library {
    /// Runs a library's body, which registers its functions.
    pub(crate) fn load(interpreter: &mut Interpreter, source: &[u8]) -> Result<Self> {
        let (name, body) = read_header(source)?;
        interpreter.order(Order::LoadLibrary, [body]);
        let started = Instant::now();
        let outcome = loop {
            match interpreter.step() {
                Step::Done(Outcome(outcome)) => break outcome,
                Step::Tick if started.elapsed() < LOAD_TIMEOUT => {}
                // A body has no way to call a command.
                _ => interpreter.exchange().kill = Some("ERR FUNCTION LOAD timeout"),
            }
        };
        let registered = std::mem::take(&mut interpreter.exchange().registered);
        let functions = registered.into_iter().map(|Registration { name, description, flags, slot }| {
            let script = Script { name, flags: Some(flags), slot, exchange: interpreter.exchange.clone() };
            Function { script: Rc::new(script), description }
        });
        let functions: Vec<_> = functions.collect();
        outcome.map_err(|failure| failure.message)?;
        if functions.is_empty() {
            return Err("ERR No functions registered".into());
        }
        Ok(Self { name, source: source.to_vec(), functions })
    }
}

/// The name in a library's `#!lua name=...` line, and what follows the line.
fn read_header(source: &[u8]) -> Result<(String, &[u8])> {
    let source = source.strip_prefix(b"#!").ok_or("ERR Missing library metadata")?;
    let (mut words, body) = split_shebang(source).ok_or("ERR Invalid library metadata")?;
    let engine = if source[0].is_ascii_whitespace() { None } else { words.next() }.unwrap_or_default();
    let mut name = None;
    for word in words {
        let value = word.split_at_checked(5).filter(|(key, _)| key.is("name="));
        let (_, value) = value.ok_or_else(|| format!("ERR Invalid metadata value given: {}", word.quoted()))?;
        let unquoted = [b"\"", b"'"].iter().find_map(|quote| value.strip_prefix(*quote)?.strip_suffix(*quote));
        if name.replace(unquoted.unwrap_or(value)).is_some() {
            return Err("ERR Invalid metadata value, name argument was given multiple times".into());
        }
    }
    let name = name.ok_or("ERR Library name was not given")?;
    if name.is_empty() || !name.iter().all(|byte| byte.is_ascii_alphanumeric() || *byte == b'_') {
        return Err("ERR Library names can only contain letters, numbers, or underscores(_) and must be at least one \
            character long"
            .into());
    }
    if !engine.is("lua") {
        return Err(format!("ERR Engine '{}' not found", engine.quoted()).into());
    }
    Ok((String::from_utf8_lossy(name).into_owned(), body))
}

/// The libraries that are loaded. No two of them have a function of the same name.
#[derive(Clone, Debug, Default)]
pub(crate) struct Libraries {
    by_name: BTreeMap<String, Rc<Library>>,
    /// By their names in lower case.
    functions: HashMap<Vec<u8>, Rc<Script>>,
    source_bytes: usize,
}

impl Libraries {
    pub(crate) fn iter(&self) -> impl ExactSizeIterator<Item = &Library> {
        self.by_name.values().map(|library| &**library)
    }

    pub(crate) fn contains(&self, name: &str) -> bool {
        self.by_name.contains_key(name)
    }

    pub(crate) fn function_count(&self) -> usize {
        self.functions.len()
    }

    pub(crate) fn function(&self, name: &[u8]) -> Option<Rc<Script>> {
        let name: SmallVec<[u8; 64]> = name.iter().map(u8::to_ascii_lowercase).collect();
        self.functions.get(&name[..]).cloned()
    }

    /// Adds a library, in place of any that has its name. If that fails, nothing has changed.
    pub(crate) fn insert(&mut self, library: Library, max_source_bytes: usize) -> Result {
        let old = self.by_name.get(&library.name);
        let is_replaced = |script: &Rc<Script>| {
            old.is_some_and(|old| old.functions.iter().any(|function| Rc::ptr_eq(&function.script, script)))
        };
        for Function { script, .. } in &library.functions {
            if self.function(script.name.as_bytes()).is_some_and(|other| !is_replaced(&other)) {
                return Err(format!("ERR Function {} already exists", script.name).into());
            }
        }
        if self.source_bytes - old.map_or(0, |old| old.source.len()) + library.source.len() > max_source_bytes {
            return Err("ERR the libraries' sources would be larger than lua-memory-limit".into());
        }
        self.remove(&library.name);
        let named = library.functions.iter().map(|it| (it.script.name.to_ascii_lowercase().into(), it.script.clone()));
        self.functions.extend(named);
        self.source_bytes += library.source.len();
        self.by_name.insert(library.name.clone(), Rc::new(library));
        Ok(())
    }

    /// Returns whether there was such a library.
    pub(crate) fn remove(&mut self, name: &str) -> bool {
        let Some(library) = self.by_name.remove(name) else { return false };
        for Function { script, .. } in &library.functions {
            self.functions.remove(script.name.to_ascii_lowercase().as_bytes());
        }
        self.source_bytes -= library.source.len();
        true
    }
}
