//! Functions for the sandbox that work on their caller's whole stack. They own nothing, so Lua may jump over them.

use std::ffi::c_int;

use mlua_sys as ffi;

use super::Stack;
use crate::script::fault::Result;

impl Stack<'_> {
    /// Pushes a function that does what Lua's `pcall` does.
    pub(in crate::script) fn push_protected_call(&mut self) -> Result {
        // SAFETY: `claim` has made room.
        self.claim().map(|()| unsafe { ffi::lua_pushcclosure(self.state, protected_call, 0) })
    }

    /// Pushes a function that does what Lua's `unpack` does.
    pub(in crate::script) fn push_unpack(&mut self) -> Result {
        // SAFETY: `claim` has made room.
        self.claim().map(|()| unsafe { ffi::lua_pushcclosure(self.state, unpack, 0) })
    }

    /// Pushes `divert(builtin, special, other)`. That returns a function which is `builtin`, from Lua's own library,
    /// unless its first argument is a key of the table `special`, and then is `other`. A wrapper in Lua would double
    /// the cost of `next` and `table.insert`.
    pub(in crate::script) fn push_divert(&mut self) -> Result {
        // SAFETY: `claim` has made room.
        self.claim().map(|()| unsafe { ffi::lua_pushcclosure(self.state, divert, 0) })
    }
}

/// Lua's own `pcall` pushes its `true` after the results, for which there may be no room.
unsafe extern "C-unwind" fn protected_call(state: *mut ffi::lua_State) -> c_int {
    // SAFETY: a C function has room for a few values, and there is a function to call.
    unsafe {
        ffi::luaL_checkany(state, 1);
        ffi::lua_pushboolean(state, 1);
        ffi::lua_insert(state, 1);
        if ffi::lua_pcall(state, ffi::lua_gettop(state) - 2, ffi::LUA_MULTRET, 0) != 0 {
            ffi::lua_pushboolean(state, 0);
            ffi::lua_replace(state, 1);
        }
        ffi::lua_gettop(state)
    }
}

/// Lua's own `unpack` counts its results in a C `int`. An optimizing compiler drops its test for overflow, and a wide
/// range then writes past the stack.
unsafe extern "C-unwind" fn unpack(state: *mut ffi::lua_State) -> c_int {
    // SAFETY: the first argument is checked to be a table, and Lua has promised room for each value that is pushed.
    unsafe {
        ffi::luaL_checktype(state, 1, ffi::LUA_TTABLE);
        let first = ffi::luaL_optinteger(state, 2, 1) as c_int;
        let last = ffi::luaL_optinteger(state, 3, ffi::lua_objlen(state, 1) as ffi::lua_Integer) as c_int;
        let count = (i64::from(last) - i64::from(first) + 1).clamp(0, c_int::MAX.into()) as c_int;
        if ffi::lua_checkstack(state, count) == 0 {
            return ffi::luaL_error(state, c"too many results to unpack".as_ptr());
        }
        for offset in 0..count {
            ffi::lua_rawgeti_(state, 1, first + offset);
        }
        count
    }
}

unsafe extern "C-unwind" fn divert(state: *mut ffi::lua_State) -> c_int {
    // SAFETY: a C function has room for a few values, and the arguments are checked before they are used.
    unsafe {
        ffi::lua_settop(state, 3);
        ffi::luaL_checktype(state, 2, ffi::LUA_TTABLE);
        if ffi::lua_iscfunction(state, 1) == 0 || !ffi::lua_getupvalue(state, 1, 2).is_null() {
            ffi::luaL_argerror(state, 1, c"not a function of Lua's own library".as_ptr());
        }
        // The builtin will run in the new function's frame, and look for its own upvalue first there.
        if ffi::lua_getupvalue(state, 1, 1).is_null() {
            ffi::lua_pushnil(state);
        }
        ffi::lua_insert(state, 1);
        ffi::lua_pushcclosure(state, diverted, 4);
    }
    1
}

unsafe extern "C-unwind" fn diverted(state: *mut ffi::lua_State) -> c_int {
    let [builtin, special, other] = [2, 3, 4].map(ffi::lua_upvalueindex);
    // SAFETY: `divert` has checked the upvalues, and the builtin finds the stack just as Lua would have left it.
    unsafe {
        let arguments = ffi::lua_gettop(state);
        ffi::lua_pushvalue(state, 1);
        ffi::lua_rawget_(state, special);
        let is_special = ffi::lua_toboolean(state, -1) != 0;
        ffi::lua_settop(state, arguments);
        if let Some(builtin) = ffi::lua_tocfunction(state, builtin).filter(|_| !is_special) {
            return builtin(state);
        }
        ffi::lua_pushvalue(state, other);
        ffi::lua_insert(state, 1);
        ffi::lua_call(state, arguments, ffi::LUA_MULTRET);
        ffi::lua_gettop(state)
    }
}
