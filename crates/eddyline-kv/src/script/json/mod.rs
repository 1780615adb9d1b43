//! The `cjson` library.
//!
//! Lua's strings are bytes, and cjson passes any of them through, which JSON libraries for Rust refuse to do.

mod decode;
mod encode;

use super::fault::{Fault, Result};
use super::stack::{Index, Item, Stack};

/// Whatever a script's settings say.
const MAX_DEPTH: usize = 1000;
/// Where `encode` and `decode` have their settings, after their one argument.
const SETTINGS: Index = 2;

/// The positions in the table of settings that `settings.lua` keeps.
#[derive(Clone, Copy)]
enum Setting {
    EncodeDepth = 1,
    DecodeDepth,
    Precision,
    EncodesInvalidNumbers,
    DecodesInvalidNumbers,
    ConvertsSparseArrays,
    SparseRatio,
    SafeSparseLen,
}

impl Setting {
    fn read<T>(self, stack: &mut Stack<'_>, interpret: impl FnOnce(Item<'_>) -> T) -> Result<T> {
        let value = interpret(stack.push_element(SETTINGS, self as usize)?);
        stack.pop();
        Ok(value)
    }

    fn number(self, stack: &mut Stack<'_>) -> Result<usize> {
        self.read(stack, |item| if let Item::Number(number) = item { number as usize } else { 0 })
    }

    fn is_on(self, stack: &mut Stack<'_>) -> Result<bool> {
        self.read(stack, |item| item.is_true())
    }
}

/// Returns the `encode` and `decode` that follow a table of settings.
pub(super) fn bind(stack: &mut Stack<'_>) -> Result<usize> {
    for native in [encode::encode, decode::decode] {
        stack.push_copy(1)?;
        stack.push_native(native, 1)?;
    }
    Ok(2)
}

fn push_settings(stack: &mut Stack<'_>) -> Result {
    if stack.arguments() == 1 { stack.push_upvalue(1) } else { Err(Fault::argument(1, "expected 1 argument")) }
}
