//! The conditions on a key's string that `SET` and `DELEX` take, as in Redis 8.4.

use twox_hash::XxHash3_64;

use crate::call::Arg;
use crate::error::Result;

/// `IFEQ`, `IFNE`, `IFDEQ` or `IFDNE`, with its operand.
#[derive(Clone, Copy)]
pub(super) struct Comparison<'a> {
    wants_equal: bool,
    is_of_digest: bool,
    operand: &'a [u8],
}

impl<'a> Comparison<'a> {
    pub(super) fn parse(keyword: &[u8], operand: &'a [u8]) -> Option<Self> {
        let kinds = [("ifeq", true, false), ("ifne", false, false), ("ifdeq", true, true), ("ifdne", false, true)];
        let (_, wants_equal, is_of_digest) = kinds.into_iter().find(|(name, ..)| keyword.is(name))?;
        Some(Self { wants_equal, is_of_digest, operand })
    }

    /// A key that is missing equals nothing.
    pub(super) fn holds_for(self, string: Option<&[u8]>) -> Result<bool> {
        let is_equal = match string {
            Some(_) if self.is_of_digest && self.operand.len() != 16 => {
                return Err("ERR must be exactly 16 hexadecimal characters".into());
            }
            Some(string) if self.is_of_digest => self.operand.eq_ignore_ascii_case(digest_of(string).as_bytes()),
            string => string == Some(self.operand),
        };
        Ok(is_equal == self.wants_equal)
    }
}

/// What `DIGEST` answers.
pub(super) fn digest_of(string: &[u8]) -> String {
    format!("{:016x}", XxHash3_64::oneshot(string))
}
