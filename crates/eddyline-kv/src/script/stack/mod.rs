//! A safe view of Lua's stack, for functions that scripts call. It costs a fraction of what the handles of the
//! mlua crate do.
//!
//! Lua reports errors with `longjmp`, which must not cross a Rust frame that owns something. So nothing here lets it:
//! the memory limit is lifted while a [`Stack`] is in use and is checked by hand, every operation checks its operands,
//! and Lua code is only ever called in protected mode. An error travels as a [`Fault`] until `entry` raises it.

#![expect(unsafe_code, reason = "this is the one module that uses Lua's C interface")]

mod builtins;
mod calls;
mod entry;
mod heap;
mod shifts;
mod tables;

use std::ffi::c_int;

use mlua_sys as ffi;

pub(super) use self::entry::{Native, run};
use self::heap::Heap;
use super::fault::{Fault, Result};
use super::host::Host;

/// More than Lua needs for an object or a table's entry, beside its contents.
const OBJECT_BYTES: usize = 96;

/// A place on the stack, counted from 1. The arguments come first.
pub(super) type Index = usize;

/// A value, as far as it can be seen without Lua's help.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Item<'a> {
    Nil,
    Boolean(bool),
    Number(f64),
    Text(&'a [u8]),
    Table,
    Function,
    Thread,
    /// `cjson.null`, the only userdata that scripts can hold.
    Null,
}

impl Item<'_> {
    pub(super) fn type_name(self) -> &'static str {
        match self {
            Self::Nil => "nil",
            Self::Boolean(_) => "boolean",
            Self::Number(_) => "number",
            Self::Text(_) => "string",
            Self::Table => "table",
            Self::Function => "function",
            Self::Thread => "thread",
            Self::Null => "userdata",
        }
    }

    pub(super) fn is_true(self) -> bool {
        !matches!(self, Self::Nil | Self::Boolean(false))
    }
}

/// What every call into Rust shares.
struct Runtime<'a> {
    heap: Heap,
    host: &'a Host<'a>,
}

impl Runtime<'_> {
    #[inline]
    fn set_limited(&self, is_limited: bool) {
        self.heap.limit.set(is_limited.then_some(self.host.memory_limit));
    }
}

/// The stack of one call. `'a` lasts until the call returns.
pub(super) struct Stack<'a> {
    state: *mut ffi::lua_State,
    runtime: &'a Runtime<'a>,
    /// The index of the last value.
    top: Index,
    arguments: usize,
    /// Values up to here are never popped, since something refers to them.
    floor: Index,
    /// The highest index that Lua has promised room for.
    room: Index,
    /// Bytes that can be allocated before the memory limit needs another look.
    credit: usize,
    has_collected: bool,
    /// How many entries have been put in tables.
    writes: usize,
    /// A table is being walked, and would be lost track of if it changed.
    is_walking: bool,
}

impl<'a> Stack<'a> {
    pub(super) fn host(&self) -> &'a Host<'a> {
        self.runtime.host
    }

    pub(super) fn top(&self) -> Index {
        self.top
    }

    pub(super) fn arguments(&self) -> usize {
        self.arguments
    }

    pub(super) fn used_memory(&self) -> usize {
        self.runtime.heap.used_bytes.get()
    }

    /// The value at `index`, or nil if that is past the top.
    #[inline]
    pub(super) fn get(&self, index: Index) -> Item<'_> {
        // SAFETY: the index is on the stack, and the value stays there while `self` is borrowed.
        if (1..=self.top).contains(&index) { unsafe { self.item(index as c_int) } } else { Item::Nil }
    }

    #[inline]
    pub(super) fn last(&self) -> Item<'_> {
        self.get(self.top)
    }

    #[inline]
    pub(super) fn argument(&self, index: Index) -> Item<'a> {
        // SAFETY: the index is on the stack. Arguments are below `floor`, so they stay until the call returns.
        if (1..=self.arguments).contains(&index) { unsafe { self.item(index as c_int) } } else { Item::Nil }
    }

    /// # Safety
    ///
    /// `index` must be acceptable to Lua, and a string there must stay reachable for `'b`.
    #[inline]
    unsafe fn item<'b>(&self, index: c_int) -> Item<'b> {
        // SAFETY: the caller vouches for the index. Each value is read as its own type, so nothing is converted.
        unsafe {
            match ffi::lua_type(self.state, index) {
                ffi::LUA_TSTRING => {
                    let mut len = 0;
                    let start = ffi::lua_tolstring(self.state, index, &raw mut len);
                    Item::Text(std::slice::from_raw_parts(start.cast(), len))
                }
                ffi::LUA_TNUMBER => Item::Number(ffi::lua_tonumber(self.state, index)),
                ffi::LUA_TTABLE => Item::Table,
                ffi::LUA_TBOOLEAN => Item::Boolean(ffi::lua_toboolean(self.state, index) != 0),
                ffi::LUA_TFUNCTION => Item::Function,
                ffi::LUA_TTHREAD => Item::Thread,
                ffi::LUA_TLIGHTUSERDATA | ffi::LUA_TUSERDATA => Item::Null,
                _ => Item::Nil,
            }
        }
    }

    /// An argument that must be a string. A number becomes one, as in Lua's own library.
    #[inline]
    pub(super) fn text_argument(&mut self, index: Index) -> Result<&'a [u8]> {
        match self.argument(index) {
            Item::Text(text) => Ok(text),
            Item::Number(_) => {
                // SAFETY: the index is on the stack, nothing borrows from a number, and allocation cannot fail.
                unsafe { ffi::lua_tolstring(self.state, index as c_int, std::ptr::null_mut()) };
                self.text_argument(index)
            }
            _ => Err(self.wrong_type(index, "string")),
        }
    }

    /// An argument that must be a number, or a string that reads as one.
    #[inline]
    pub(super) fn number_argument(&self, index: Index) -> Result<f64> {
        match self.argument(index) {
            Item::Number(number) => Ok(number),
            // SAFETY: the index is on the stack, and neither call changes the value.
            Item::Text(_) if unsafe { ffi::lua_isnumber(self.state, index as c_int) } != 0 => {
                // SAFETY: as above.
                Ok(unsafe { ffi::lua_tonumber(self.state, index as c_int) })
            }
            _ => Err(self.wrong_type(index, "number")),
        }
    }

    #[inline]
    pub(super) fn optional_integer(&self, index: Index) -> Result<Option<i64>> {
        if self.argument(index) == Item::Nil { Ok(None) } else { Ok(Some(self.number_argument(index)? as i64)) }
    }

    #[cold]
    fn wrong_type(&self, index: Index, wanted: &str) -> Fault {
        let given = if index > self.arguments { "no value" } else { self.argument(index).type_name() };
        Fault::argument(index, format!("{wanted} expected, got {given}"))
    }

    #[inline]
    pub(super) fn push_nil(&mut self) -> Result {
        // SAFETY: `claim` has made room.
        self.claim().map(|()| unsafe { ffi::lua_pushnil(self.state) })
    }

    #[inline]
    pub(super) fn push_boolean(&mut self, value: bool) -> Result {
        // SAFETY: `claim` has made room.
        self.claim().map(|()| unsafe { ffi::lua_pushboolean(self.state, value.into()) })
    }

    #[inline]
    pub(super) fn push_number(&mut self, value: f64) -> Result {
        // SAFETY: `claim` has made room.
        self.claim().map(|()| unsafe { ffi::lua_pushnumber(self.state, value) })
    }

    #[inline]
    pub(super) fn push_null(&mut self) -> Result {
        // SAFETY: `claim` has made room.
        self.claim().map(|()| unsafe { ffi::lua_pushlightuserdata(self.state, std::ptr::null_mut()) })
    }

    #[inline]
    pub(super) fn push_text(&mut self, text: impl AsRef<[u8]>) -> Result {
        let text = text.as_ref();
        self.charge(text.len())?;
        // SAFETY: `claim` has made room, allocation cannot fail, and scripts cannot make finalizers that might.
        self.claim().map(|()| unsafe { ffi::lua_pushlstring_(self.state, text.as_ptr().cast(), text.len()) })
    }

    #[inline]
    pub(super) fn push_copy(&mut self, index: Index) -> Result {
        assert!((1..=self.top).contains(&index));
        // SAFETY: the index is on the stack, and `claim` has made room.
        self.claim().map(|()| unsafe { ffi::lua_pushvalue(self.state, index as c_int) })
    }

    /// Pops every value after `top`.
    #[inline]
    pub(super) fn truncate(&mut self, top: Index) {
        assert!((self.floor..=self.top).contains(&top));
        self.top = top;
        // SAFETY: the stack only shrinks, and keeps every value that is referred to.
        unsafe { ffi::lua_settop(self.state, top as c_int) }
    }

    #[inline]
    pub(super) fn pop(&mut self) {
        self.truncate(self.top - 1);
    }

    /// Counts one more value, which the caller must then push.
    #[inline]
    fn claim(&mut self) -> Result {
        self.reserve(1).map(|()| self.top += 1)
    }

    #[inline]
    fn reserve(&mut self, values: usize) -> Result {
        if self.top + values > self.room {
            // SAFETY: allocation cannot fail, and a stack that is too deep gives 0.
            if unsafe { ffi::lua_checkstack(self.state, values as c_int) } == 0 {
                return Err(Fault::message("stack overflow"));
            }
            self.room = self.top + values;
        }
        Ok(())
    }

    /// Counts values that the caller must then have Lua pop.
    #[inline]
    fn release(&mut self, values: usize) {
        assert!(self.top >= self.floor + values);
        self.top -= values;
    }

    /// Fails unless an object with `bytes` of contents fits within the memory limit.
    #[inline]
    fn charge(&mut self, bytes: usize) -> Result {
        let bytes = bytes.saturating_add(OBJECT_BYTES);
        if bytes > self.credit {
            self.renew_credit(bytes)?;
        }
        self.credit -= bytes;
        Ok(())
    }

    fn renew_credit(&mut self, wanted: usize) -> Result {
        self.credit = self.host().memory_limit.saturating_sub(self.used_memory());
        if wanted <= self.credit {
            Ok(())
        } else if std::mem::replace(&mut self.has_collected, true) {
            Err(Fault::OutOfMemory)
        } else {
            self.collect_garbage();
            self.renew_credit(wanted)
        }
    }

    pub(super) fn collect_garbage(&mut self) {
        // SAFETY: what is borrowed is on the stack, and scripts cannot make finalizers, which could fail.
        unsafe { ffi::lua_gc(self.state, ffi::LUA_GCCOLLECT, 0) };
    }

    /// Sets the size at which the next collection starts, as a percentage of what the last one left.
    pub(super) fn set_collector_pause(&mut self, percent: u16) {
        // SAFETY: this only stores a number.
        unsafe { ffi::lua_gc(self.state, ffi::LUA_GCSETPAUSE, percent.into()) };
    }
}
