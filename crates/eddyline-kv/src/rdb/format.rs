//! The numbers that the format gives to versions, records and types.

use crc_fast::{CrcAlgorithm, Digest};

/// A version of the format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Version(pub(super) u16);

impl Version {
    /// Redis 5 and 6. It holds all but what the later ones name.
    pub(super) const BASE: Self = Self(9);
    /// Redis 7.0.
    pub(super) const FUNCTIONS: Self = Self(10);
    /// Redis 7.2 and Valkey 8. Older versions have streams, but lose some of their counters and times.
    pub(super) const STREAMS: Self = Self(11);
    /// Redis 7.4. Valkey reads no version of Redis from this one on.
    pub(super) const FIELD_DEADLINES: Self = Self(12);

    /// Whether Valkey 9 or later wrote it. That gives its own meanings to the types and opcodes that Redis 7.2 lacks.
    pub(super) fn is_valkey(self) -> bool {
        self.0 >= 80
    }

    pub(super) fn is_known(self) -> bool {
        matches!(self.0, 1..=15 | 80..=81)
    }
}

/// The first byte of a record that is not a key.
pub(super) mod opcode {
    /// From Redis, what a module has attached to a key. From Valkey, a migration between shards that is under way.
    pub(crate) const KEY_METADATA: u8 = 243;
    pub(crate) const SLOT_SIZES: u8 = 244;
    pub(crate) const LIBRARY: u8 = 245;
    pub(crate) const MODULE_DATA: u8 = 247;
    pub(crate) const IDLE_SECONDS: u8 = 248;
    pub(crate) const FREQUENCY: u8 = 249;
    pub(crate) const AUX: u8 = 250;
    pub(crate) const DATABASE_SIZES: u8 = 251;
    pub(crate) const DEADLINE_MS: u8 = 252;
    pub(crate) const DEADLINE_SECONDS: u8 = 253;
    pub(crate) const SELECT: u8 = 254;
    pub(crate) const END: u8 = 255;
}

/// The first byte of a key's record: the value's type, and its encoding.
pub(super) mod type_byte {
    pub(crate) const STRING: u8 = 0;
    pub(crate) const LIST: u8 = 1;
    pub(crate) const SET: u8 = 2;
    pub(crate) const SORTED_SET_TEXT_SCORES: u8 = 3;
    pub(crate) const HASH: u8 = 4;
    pub(crate) const SORTED_SET: u8 = 5;
    pub(crate) const MODULE: u8 = 7;
    pub(crate) const LIST_ZIPLIST: u8 = 10;
    pub(crate) const SET_INTSET: u8 = 11;
    pub(crate) const SORTED_SET_ZIPLIST: u8 = 12;
    pub(crate) const HASH_ZIPLIST: u8 = 13;
    pub(crate) const LIST_OF_ZIPLISTS: u8 = 14;
    pub(crate) const STREAM_1: u8 = 15;
    pub(crate) const HASH_LISTPACK: u8 = 16;
    pub(crate) const SORTED_SET_LISTPACK: u8 = 17;
    pub(crate) const LIST_OF_LISTPACKS: u8 = 18;
    pub(crate) const STREAM_2: u8 = 19;
    pub(crate) const SET_LISTPACK: u8 = 20;
    pub(crate) const STREAM_3: u8 = 21;
    pub(crate) const VALKEY_TIMED_HASH: u8 = 22;
    pub(crate) const TIMED_HASH: u8 = 24;
    pub(crate) const TIMED_HASH_LISTPACK: u8 = 25;
    pub(crate) const STREAM_4: u8 = 26;
    pub(crate) const STREAM_5: u8 = 27;
    pub(crate) const ARRAY: u8 = 28;
}

/// The first byte of a length or a string, where its low six bits are not part of the length.
pub(super) mod prefix {
    pub(crate) const LENGTH_32: u8 = 0x80;
    pub(crate) const LENGTH_64: u8 = 0x81;
    pub(crate) const INTEGER_8: u8 = 0xc0;
    pub(crate) const INTEGER_16: u8 = 0xc1;
    pub(crate) const INTEGER_32: u8 = 0xc2;
    pub(crate) const COMPRESSED: u8 = 0xc3;
}

/// The flags of a stream's entry.
pub(super) mod entry_flag {
    pub(crate) const DELETED: i64 = 1;
    /// The entry has the fields at the start of its listpack, and holds only their values.
    pub(crate) const SHARED_FIELDS: i64 = 2;
}

/// The latest deadline that Redis takes for a field of a hash.
pub(super) const MAX_FIELD_DEADLINE: i64 = (1 << 48) - 1;

pub(super) fn checksum() -> Digest {
    Digest::new(CrcAlgorithm::Crc64Redis)
}

/// How many bytes follow an element of a listpack, which let it be read backwards. `size` is that of the element.
pub(super) fn trailer_size(size: usize) -> usize {
    match size {
        ..0x80 => 1,
        0x80..0x3fff => 2,
        0x3fff..0x1f_ffff => 3,
        0x1f_ffff..0xfff_ffff => 4,
        _ => 5,
    }
}
