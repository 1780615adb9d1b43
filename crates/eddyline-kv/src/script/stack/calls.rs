//! Compiling and calling Lua code, and finding out where it is.

use std::ffi::{CStr, c_int};
use std::mem;

use mlua_sys as ffi;

use super::{Index, Item, Stack};
use crate::script::fault::{Fault, Result};

impl Stack<'_> {
    /// Pushes the function that `source` compiles to, with the table at `environment` as its globals if there is one.
    pub(in crate::script) fn push_chunk(&mut self, source: &[u8], name: &CStr, environment: Option<Index>) -> Result {
        // Lua 5.1 does not verify bytecode.
        if source.starts_with(b"\x1b") {
            return Err(Fault::message("binary chunks are not allowed"));
        }
        self.claim()?;
        // SAFETY: there is room for the function or the error, and the compiler runs in protected mode.
        self.protected(|state| unsafe {
            ffi::luaL_loadbuffer(state, source.as_ptr().cast(), source.len(), name.as_ptr())
        })?;
        if let Some(environment) = environment {
            assert_eq!(self.get(environment), Item::Table);
            self.push_copy(environment)?;
            self.release(1);
            // SAFETY: a table is on top, with the function below it.
            unsafe { ffi::lua_setfenv(self.state, -2) };
        }
        Ok(())
    }

    /// Calls the function that has been pushed before its arguments. Its first result, or its error, takes their place.
    /// The function at `handler` is called at the place of an error.
    pub(in crate::script) fn call(&mut self, arguments: usize, handler: Option<Index>) -> Result {
        self.release(arguments + 1);
        assert!(!self.is_walking && handler.is_none_or(|handler| (1..=self.top).contains(&handler)));
        self.top += 1;
        let handler = handler.unwrap_or(0) as c_int;
        // SAFETY: the values are there, and errors stop at this call.
        self.protected(|state| unsafe { ffi::lua_pcall(state, arguments as c_int, 1, handler) })
    }

    /// Replaces the key on top with `table[key]`, for which a metamethod may run.
    pub(in crate::script) fn index(&mut self, table: Index) -> Result {
        unsafe extern "C-unwind" fn get(state: *mut ffi::lua_State) -> c_int {
            // SAFETY: it is given a table and a key, and owns nothing that an error could jump over.
            unsafe { ffi::lua_gettable_(state, 1) };
            1
        }
        assert!(self.get(table) == Item::Table && self.top > self.floor);
        self.reserve(2)?;
        // SAFETY: it is a table, the key is on top, and there is room for two more values.
        unsafe {
            if ffi::lua_getmetatable(self.state, table as c_int) == 0 {
                ffi::lua_rawget_(self.state, table as c_int);
                return Ok(());
            }
            ffi::lua_pop(self.state, 1);
            ffi::lua_pushcclosure(self.state, get, 0);
            ffi::lua_insert(self.state, -2);
            ffi::lua_pushvalue(self.state, table as c_int);
            ffi::lua_insert(self.state, -2);
        }
        self.top += 2;
        self.call(2, None)
    }

    /// Runs an operation that catches Lua's errors, under the memory limit.
    fn protected(&mut self, operation: impl FnOnce(*mut ffi::lua_State) -> c_int) -> Result {
        self.runtime.set_limited(true);
        let status = operation(self.state);
        self.runtime.set_limited(false);
        (self.credit, self.has_collected) = (0, false);
        match status {
            0 => Ok(()),
            ffi::LUA_ERRMEM => Err(Fault::OutOfMemory),
            _ => Err(Fault::Raised),
        }
    }

    /// Forgets the count of entries that have been written, when none of those tables will grow again.
    pub(in crate::script) fn start_afresh(&mut self) {
        (self.writes, self.credit, self.has_collected) = (0, 0, false);
    }

    /// The line of the nearest caller in the chunk called `source`. Only the sandbox's few frames can be nearer.
    pub(in crate::script) fn line_in(&self, source: &CStr) -> Option<usize> {
        (1..8).map_while(|level| self.frame(level, c"Sl")).find_map(|frame| {
            // SAFETY: "S" has set the name, which lives as long as the running function.
            let is_wanted = unsafe { CStr::from_ptr(frame.source) } == source;
            usize::try_from(frame.currentline).ok().filter(|_| is_wanted)
        })
    }

    /// `chunk:line: ` for the caller, as Lua's own errors start.
    pub(super) fn position(&self) -> String {
        let Some(frame) = self.frame(1, c"Sl").filter(|frame| frame.currentline > 0) else { return String::new() };
        // SAFETY: "S" has put a terminated string there.
        let chunk = unsafe { CStr::from_ptr(frame.short_src.as_ptr()) };
        format!("{}:{}: ", chunk.to_string_lossy(), frame.currentline)
    }

    /// The name by which the running function was called.
    pub(super) fn called_name(&self) -> String {
        let frame = self.frame(0, c"n").filter(|frame| !frame.name.is_null());
        // SAFETY: the name is a constant of the calling function, which is running.
        frame.map_or("?".into(), |frame| unsafe { CStr::from_ptr(frame.name) }.to_string_lossy().into_owned())
    }

    fn frame(&self, level: c_int, what: &CStr) -> Option<ffi::lua_Debug> {
        // SAFETY: zeros are a valid `lua_Debug`, and the letters that callers pass push nothing.
        unsafe {
            let mut frame = mem::zeroed();
            let exists = ffi::lua_getstack(self.state, level, &raw mut frame) != 0;
            (exists && ffi::lua_getinfo(self.state, what.as_ptr(), &raw mut frame) != 0).then_some(frame)
        }
    }
}
