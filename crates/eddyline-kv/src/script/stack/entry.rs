//! The ways from Lua into Rust: native functions, and the hook that interrupts a script.

use std::ffi::{c_int, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr;

use mlua_sys as ffi;

use super::heap::{Heap, allocate};
use super::{Item, Runtime, Stack};
use crate::script::fault::{Fault, NOT_ENOUGH_MEMORY, Result};
use crate::script::host::Host;

/// A function that scripts can call. It pushes its results, and returns how many there are.
pub(in crate::script) type Native = fn(&mut Stack<'_>) -> Result<usize>;

const INSTRUCTIONS_PER_TICK: c_int = 10_000;
/// Each native function's first upvalues are the runtime and the [`Native`].
const RESERVED_UPVALUES: usize = 2;
/// Its address is the runtime's key in Lua's registry.
static RUNTIME_KEY: u8 = 0;

/// Makes a Lua state, runs `main` in it until that returns or fails, and closes the state.
pub(in crate::script) fn run(host: &Host<'_>, main: Native) {
    let runtime = Runtime { heap: Heap::default(), host };
    let (heap, runtime) = (ptr::from_ref(&runtime.heap).cast_mut().cast(), ptr::from_ref(&runtime).cast_mut().cast());
    // SAFETY: the runtime outlives the state. There is no limit yet, so no allocation fails, a new state has room for a
    // few values, and `main` runs in protected mode.
    unsafe {
        let state = ffi::lua_newstate(allocate, heap);
        for open in [ffi::luaopen_base, ffi::luaopen_table, ffi::luaopen_string, ffi::luaopen_math] {
            ffi::lua_pushcclosure(state, open, 0);
            ffi::lua_call(state, 0, 0);
        }
        ffi::lua_pushlightuserdata(state, runtime);
        ffi::lua_rawsetp(state, ffi::LUA_REGISTRYINDEX, ptr::from_ref(&RUNTIME_KEY).cast());
        ffi::lua_sethook(state, Some(hook), ffi::LUA_MASKCOUNT, INSTRUCTIONS_PER_TICK);
        ffi::lua_pushlightuserdata(state, runtime);
        ffi::lua_pushlightuserdata(state, main as *mut c_void);
        ffi::lua_pushcclosure(state, call_native, RESERVED_UPVALUES as c_int);
        ffi::lua_pcall(state, 0, 0, 0);
        ffi::lua_close(state);
    }
}

unsafe extern "C-unwind" fn call_native(state: *mut ffi::lua_State) -> c_int {
    // SAFETY: this is only ever made into a closure with these two upvalues, which scripts cannot reach.
    unsafe {
        let runtime = ffi::lua_touserdata(state, ffi::lua_upvalueindex(1));
        let native = std::mem::transmute::<*mut c_void, Native>(ffi::lua_touserdata(state, ffi::lua_upvalueindex(2)));
        enter(state, runtime, native).unwrap_or_else(|| ffi::lua_error(state))
    }
}

unsafe extern "C-unwind" fn hook(state: *mut ffi::lua_State, _: *mut ffi::lua_Debug) {
    // SAFETY: Lua leaves a hook room for a few values, and `run` stored the runtime before it set the hook.
    unsafe {
        ffi::lua_rawgetp(state, ffi::LUA_REGISTRYINDEX, ptr::from_ref(&RUNTIME_KEY).cast());
        let runtime = ffi::lua_touserdata(state, -1);
        ffi::lua_pop(state, 1);
        if enter(state, runtime, crate::script::host::interrupt).is_none() {
            ffi::lua_error(state);
        }
    }
}

/// Runs a native function, and returns how many results it has. `None` means that an error is on top, to be raised.
///
/// # Safety
///
/// Lua must have just called C with `state`, and `runtime` must point to its runtime.
#[inline]
unsafe fn enter(state: *mut ffi::lua_State, runtime: *mut c_void, native: Native) -> Option<c_int> {
    // SAFETY: the caller vouches for both.
    let (runtime, top) = unsafe { (&*runtime.cast::<Runtime<'_>>(), ffi::lua_gettop(state) as usize) };
    let mut stack = Stack {
        state,
        runtime,
        top,
        arguments: top,
        floor: top,
        room: top + ffi::LUA_MINSTACK as usize,
        credit: runtime.host.memory_limit.saturating_sub(runtime.heap.used_bytes.get()),
        has_collected: false,
        writes: 0,
        is_walking: false,
    };
    runtime.set_limited(false);
    let results = match catch_unwind(AssertUnwindSafe(|| native(&mut stack))) {
        Ok(Ok(results)) => Some(results.min(stack.top) as c_int),
        Ok(Err(fault)) => stack.push_error(fault),
        Err(_) => stack.push_error(Fault::reply("ERR internal error")),
    };
    runtime.set_limited(true);
    results
}

impl<'a> Stack<'a> {
    /// Pushes a function. It takes the last `upvalues` values with it, and can read them in each call.
    pub(in crate::script) fn push_native(&mut self, native: Native, upvalues: usize) -> Result {
        self.charge(0)?;
        self.reserve(RESERVED_UPVALUES)?;
        self.release(upvalues);
        self.top += 1;
        // SAFETY: there is room, the upvalues are there, and the two pointers end up where `call_native` expects them.
        unsafe {
            for pointer in [ptr::from_ref(self.runtime).cast_mut().cast(), native as *mut c_void] {
                ffi::lua_pushlightuserdata(self.state, pointer);
                ffi::lua_insert(self.state, -1 - upvalues as c_int);
            }
            ffi::lua_pushcclosure(self.state, call_native, (RESERVED_UPVALUES + upvalues) as c_int);
        }
        Ok(())
    }

    /// One of the running function's upvalues, counted from 1.
    #[inline]
    pub(in crate::script) fn upvalue(&self, number: u8) -> Item<'a> {
        // SAFETY: Lua accepts any upvalue's index. Only numbers are ever replaced, so a string outlives the call.
        unsafe { self.item(upvalue_index(number)) }
    }

    pub(in crate::script) fn push_upvalue(&mut self, number: u8) -> Result {
        // SAFETY: Lua accepts any upvalue's index, and `claim` has made room.
        self.claim().map(|()| unsafe { ffi::lua_pushvalue(self.state, upvalue_index(number)) })
    }

    /// Replaces an upvalue that is a number.
    #[inline]
    pub(in crate::script) fn set_upvalue(&mut self, number: u8, value: f64) -> Result {
        assert!(matches!(self.upvalue(number), Item::Number(_)));
        self.push_number(value)?;
        self.release(1);
        // SAFETY: the upvalue exists, and its new value is on top.
        unsafe { ffi::lua_replace(self.state, upvalue_index(number)) };
        Ok(())
    }

    #[cold]
    fn push_error(&mut self, fault: Fault) -> Option<c_int> {
        if matches!(fault, Fault::Raised) && self.top > self.arguments {
            return None;
        }
        // There must be room for the error, whatever state the function has left.
        (self.floor, self.is_walking, self.writes, self.credit) = (self.arguments, false, 0, usize::MAX);
        self.truncate(self.arguments);
        let pushed = match fault {
            Fault::Raised | Fault::OutOfMemory => self.push_text(NOT_ENOUGH_MEMORY),
            Fault::Message(text) => self.push_text(self.position() + &text),
            Fault::Argument(index, problem) => self.push_text(format!(
                "{}bad argument #{index} to '{}' ({problem})",
                self.position(),
                self.called_name()
            )),
            Fault::Reply(text) => {
                self.push_table(0, 1).and_then(|table| self.set_field(table, "err", |stack| stack.push_text(&*text)))
            }
        };
        debug_assert!(pushed.is_ok());
        None
    }
}

fn upvalue_index(number: u8) -> c_int {
    assert!(number > 0);
    ffi::lua_upvalueindex(RESERVED_UPVALUES as c_int + c_int::from(number))
}
