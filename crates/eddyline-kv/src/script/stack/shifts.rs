//! `table.insert` and `table.remove`, in a form that `SCRIPT KILL` can stop. Even in a tiny table they may shift billions
//! of absent elements. They own nothing, so Lua may jump over them.

use std::ffi::c_int;

use mlua_sys as ffi;

use super::Stack;
use crate::script::fault::Result;
use crate::script::host::interrupt;

const MOVES_PER_TICK: c_int = 1 << 14;

impl Stack<'_> {
    /// Pushes a function that does what Lua's `table.insert` does.
    pub(in crate::script) fn push_insert(&mut self) -> Result {
        self.push_interruptible(insert)
    }

    /// Pushes a function that does what Lua's `table.remove` does.
    pub(in crate::script) fn push_remove(&mut self) -> Result {
        self.push_interruptible(remove)
    }

    fn push_interruptible(&mut self, function: ffi::lua_CFunction) -> Result {
        // SAFETY: allocation cannot fail, and the closure takes the place of its upvalue.
        self.push_native(interrupt, 0).map(|()| unsafe { ffi::lua_pushcclosure(self.state, function, 1) })
    }
}

unsafe extern "C-unwind" fn insert(state: *mut ffi::lua_State) -> c_int {
    // SAFETY: the first argument is checked to be a table, and the last is the value to store.
    unsafe {
        ffi::luaL_checktype(state, 1, ffi::LUA_TTABLE);
        let end = (ffi::lua_objlen(state, 1) as c_int).saturating_add(1);
        let position = match ffi::lua_gettop(state) {
            2 => end,
            3 => ffi::luaL_checknumber(state, 2) as i64 as c_int,
            _ => return ffi::luaL_error(state, c"wrong number of arguments to 'insert'".as_ptr()),
        };
        for from in (position..end).rev() {
            move_element(state, from, from + 1);
        }
        ffi::lua_rawseti_(state, 1, position);
    }
    0
}

unsafe extern "C-unwind" fn remove(state: *mut ffi::lua_State) -> c_int {
    // SAFETY: the first argument is checked to be a table, and a C function has room for a few values.
    unsafe {
        ffi::luaL_checktype(state, 1, ffi::LUA_TTABLE);
        let last = ffi::lua_objlen(state, 1) as c_int;
        let position = ffi::luaL_optnumber(state, 2, last.into()) as i64 as c_int;
        if !(1..=last).contains(&position) {
            return 0;
        }
        ffi::lua_rawgeti_(state, 1, position);
        for to in position..last {
            move_element(state, to + 1, to);
        }
        ffi::lua_pushnil(state);
        ffi::lua_rawseti_(state, 1, last);
    }
    1
}

/// # Safety
///
/// The running function must have a table as its first argument, `interrupt` as its first upvalue, and room for a value.
#[inline]
unsafe fn move_element(state: *mut ffi::lua_State, from: c_int, to: c_int) {
    // SAFETY: the caller vouches for all three.
    unsafe {
        ffi::lua_rawgeti_(state, 1, from);
        ffi::lua_rawseti_(state, 1, to);
        if to % MOVES_PER_TICK == 0 {
            ffi::lua_pushvalue(state, ffi::lua_upvalueindex(1));
            ffi::lua_call(state, 0, 0);
        }
    }
}
