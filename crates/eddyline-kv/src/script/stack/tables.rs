//! Reading and writing tables. No metamethod runs.

use std::ffi::c_int;

use mlua_sys as ffi;

use super::{Index, Item, Stack};
use crate::script::fault::{Fault, Result};

/// Lua raises an error if a table outgrows 2^26 entries. Only new tables are written here, so counting will do.
const MAX_WRITES: usize = 1 << 25;

impl Stack<'_> {
    /// Pushes an empty table with room for `items` in sequence and `fields` others, and returns its index.
    #[inline]
    pub(in crate::script) fn push_table(&mut self, items: usize, fields: usize) -> Result<Index> {
        let (items, fields) = (items.min(MAX_WRITES), fields.min(MAX_WRITES));
        self.charge(items * 16 + fields * 80)?;
        self.claim()?;
        // SAFETY: `claim` has made room, the sizes are within Lua's bounds, and allocation cannot fail.
        unsafe { ffi::lua_createtable(self.state, items as c_int, fields as c_int) };
        Ok(self.top)
    }

    #[inline]
    fn table(&self, index: Index) -> c_int {
        // SAFETY: the index is on the stack.
        assert!((1..=self.top).contains(&index) && unsafe { ffi::lua_istable(self.state, index as c_int) } != 0);
        index as c_int
    }

    /// Pushes `table[position]`.
    #[inline]
    pub(in crate::script) fn push_element(&mut self, table: Index, position: usize) -> Result<Item<'_>> {
        let table = self.table(table);
        self.claim()?;
        // SAFETY: it is a table, and `claim` has made room.
        unsafe { ffi::lua_rawgeti_(self.state, table, c_int::try_from(position).unwrap_or(0)) };
        Ok(self.last())
    }

    /// Pushes `table[name]`.
    #[inline]
    pub(in crate::script) fn push_field(&mut self, table: Index, name: &str) -> Result<Item<'_>> {
        let table = self.table(table);
        self.push_text(name)?;
        // SAFETY: it is a table, and the value takes the place of the key.
        unsafe { ffi::lua_rawget_(self.state, table) };
        Ok(self.last())
    }

    /// Pops a value into `table[position]`.
    #[inline]
    pub(in crate::script) fn set_element(&mut self, table: Index, position: usize) -> Result {
        let table = self.table_to_write(table)?;
        self.release(1);
        // SAFETY: it is a table that may grow, and the value is there.
        unsafe { ffi::lua_rawseti_(self.state, table, c_int::try_from(position).unwrap_or(0)) };
        Ok(())
    }

    /// Pops a value and the key below it into a table.
    #[inline]
    pub(in crate::script) fn set_pair(&mut self, table: Index) -> Result {
        let table = self.table_to_write(table)?;
        match self.get(self.top - 1) {
            Item::Nil => return Err(Fault::message("table index is nil")),
            Item::Number(key) if key.is_nan() => return Err(Fault::message("table index is NaN")),
            _ => self.release(2),
        }
        // SAFETY: it is a table that may grow, both values are there, and the key is one that Lua accepts.
        unsafe { ffi::lua_rawset(self.state, table) };
        Ok(())
    }

    /// Sets `table[name]` to the value that `push` pushes.
    pub(in crate::script) fn set_field(
        &mut self,
        table: Index,
        name: &str,
        push: impl FnOnce(&mut Self) -> Result,
    ) -> Result {
        self.push_text(name)?;
        push(self)?;
        self.set_pair(table)
    }

    /// Sets a field that exists to the value at `value`. That takes no more memory, so it works at the limit too.
    pub(in crate::script) fn replace_field(&mut self, table: Index, name: &str, value: Index) -> Result {
        self.credit = usize::MAX;
        let replaced = self.set_field(table, name, |stack| stack.push_copy(value));
        self.credit = 0;
        replaced
    }

    #[inline]
    fn table_to_write(&mut self, index: Index) -> Result<c_int> {
        assert!(!self.is_walking);
        self.writes += 1;
        if self.writes > MAX_WRITES {
            return Err(Fault::message("table overflow"));
        }
        self.charge(0)?;
        Ok(self.table(index))
    }

    /// Visits the index of each key, whose value is after it, for as long as `visit` returns true.
    #[inline]
    pub(in crate::script) fn walk(
        &mut self,
        table: Index,
        mut visit: impl FnMut(&mut Self, Index) -> Result<bool>,
    ) -> Result {
        let (table, floor) = (self.table(table), self.floor);
        self.reserve(2)?;
        self.push_nil()?;
        let (key, was_walking) = (self.top, std::mem::replace(&mut self.is_walking, true));
        self.floor = key;
        let outcome = loop {
            // SAFETY: there is room, and the top value is nil or the last key: `floor` has kept it there, and
            // `is_walking` has kept the table from changing.
            if unsafe { ffi::lua_next(self.state, table) } == 0 {
                self.top = key - 1;
                break Ok(());
            }
            self.top = key + 1;
            match visit(self, key) {
                Ok(true) => self.truncate(key),
                other => break other.map(drop),
            }
        };
        (self.floor, self.is_walking) = (floor, was_walking);
        self.truncate(key - 1);
        outcome
    }
}
