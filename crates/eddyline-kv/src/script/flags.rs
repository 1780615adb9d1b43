//! What a script or a function declares about itself.

use crate::call::Arg;
use crate::error::Result;

bitflags::bitflags! {
    /// The last two concern clusters, and change nothing here.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub(crate) struct ScriptFlags: u8 {
        const NO_WRITES = 1;
        const ALLOW_OOM = 1 << 1;
        const ALLOW_STALE = 1 << 2;
        const NO_CLUSTER = 1 << 3;
        const ALLOW_CROSS_SLOT_KEYS = 1 << 4;
    }
}

impl ScriptFlags {
    /// In the order of the bits.
    pub(super) const NAMES: [&str; 5] =
        ["no-writes", "allow-oom", "allow-stale", "no-cluster", "allow-cross-slot-keys"];

    pub(crate) fn names(self) -> impl Iterator<Item = &'static str> {
        self.iter().map(|flag| Self::NAMES[flag.bits().ilog2() as usize])
    }

    pub(super) fn named(name: &[u8]) -> Option<Self> {
        Self::NAMES.iter().position(|known| known.as_bytes() == name).and_then(|bit| Self::from_bits(1 << bit))
    }
}

/// The words of a first line that starts with `#!`, and the rest. That keeps the line's ending, so that line numbers
/// stay right.
pub(super) fn split_shebang(source: &[u8]) -> Option<(impl Iterator<Item = &[u8]>, &[u8])> {
    let (line, body) = source.split_at(memchr::memchr(b'\n', source)?);
    Some((line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty()), body))
}

/// What a script declares, and its body.
pub(crate) fn read_shebang(source: &[u8]) -> Result<(Option<ScriptFlags>, &[u8])> {
    if !source.starts_with(b"#!") {
        return Ok((None, source));
    }
    let (mut words, body) = split_shebang(source).ok_or("ERR Invalid script shebang")?;
    if let Some(engine) = words.next().filter(|engine| *engine != b"#!lua") {
        return Err(format!("ERR Unexpected engine in script shebang: {}", engine.quoted()).into());
    }
    let mut flags = ScriptFlags::empty();
    for option in words {
        let unknown = || format!("ERR Unknown lua shebang option: {}", option.quoted());
        let names = option.strip_prefix(b"flags=").ok_or_else(unknown)?.split(|byte| *byte == b',');
        for name in names.filter(|name| !name.is_empty()) {
            let unexpected = || format!("ERR Unexpected flag in script shebang: {}", name.quoted());
            flags |= ScriptFlags::named(name).ok_or_else(unexpected)?;
        }
    }
    Ok((Some(flags), body))
}
