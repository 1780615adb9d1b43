//! How commands use their keys. That decides whether a user needs the right to read a key, to write it, or both.

use super::is_among;
use crate::call::{Arg, Args};
use crate::table::Flags;

bitflags::bitflags! {
    /// The flags of Redis's key specifications.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub(crate) struct KeyUse: u16 {
        /// The value is only read.
        const RO = 1;
        /// It is read and changed.
        const RW = 1 << 1;
        /// It is overwritten.
        const OW = 1 << 2;
        /// It is removed.
        const RM = 1 << 3;
        /// Some of the user's data is returned or copied, as opposed to a length or a type.
        const ACCESS = 1 << 4;
        const UPDATE = 1 << 5;
        const INSERT = 1 << 6;
        const DELETE = 1 << 7;
        /// The specification may not find every key, so a client should ask `COMMAND GETKEYS`.
        const INCOMPLETE = 1 << 8;
        /// The command's options decide.
        const VARIABLE_FLAGS = 1 << 9;
    }
}

const INSPECT: KeyUse = KeyUse::RO;
const READ: KeyUse = KeyUse::RO.union(KeyUse::ACCESS);
const CREATE: KeyUse = KeyUse::OW.union(KeyUse::INSERT);
const OVERWRITE: KeyUse = KeyUse::OW.union(KeyUse::UPDATE);
const UPDATE: KeyUse = KeyUse::RW.union(KeyUse::UPDATE);
const INSERT: KeyUse = KeyUse::RW.union(KeyUse::INSERT);
const DELETE: KeyUse = KeyUse::RW.union(KeyUse::DELETE);
const TAKE: KeyUse = DELETE.union(KeyUse::ACCESS);
const READ_AND_UPDATE: KeyUse = UPDATE.union(KeyUse::ACCESS);

/// The options with which `SET` tells its caller something of the old value.
const READING_OPTIONS: [&str; 5] = ["get", "ifeq", "ifne", "ifdeq", "ifdne"];

/// The uses of the first key and of the others. A command that is not listed needs every right that it could.
const USES: &[([KeyUse; 2], &str)] = &[
    (
        [INSPECT; 2],
        "exists hexists hlen hstrlen llen memory|usage object|encoding object|freq object|idletime object|refcount \
         scard sismember strlen touch type watch xlen zcard",
    ),
    ([READ; 2], "xreadgroup"),
    ([KeyUse::RW.union(KeyUse::ACCESS); 2], "pfcount pfdebug"),
    ([CREATE; 2], "msetnx setnx"),
    ([OVERWRITE; 2], "mset msetex psetex restore setex"),
    ([KeyUse::RM.union(KeyUse::DELETE); 2], "del unlink"),
    (
        [UPDATE; 2],
        "expire expireat geoadd hexpire hexpireat hmset hpersist hpexpire hpexpireat hset hsetex lset persist pexpire \
         pexpireat setrange xack xadd xclaim xgroup|setid xsetid zadd",
    ),
    ([INSERT; 2], "append hsetnx linsert lpush lpushx pfadd rpush rpushx sadd xgroup|create xgroup|createconsumer"),
    (
        [DELETE; 2],
        "hdel lrem ltrim srem xackdel xautoclaim xdel xdelex xgroup|delconsumer xgroup|destroy xtrim zrem zremrangebylex \
         zremrangebyrank zremrangebyscore",
    ),
    (
        [TAKE; 2],
        "blmpop blpop brpop bzmpop bzpopmax bzpopmin delex getdel hgetdel lmpop lpop rpop spop zmpop zpopmax zpopmin",
    ),
    ([READ_AND_UPDATE.union(KeyUse::VARIABLE_FLAGS); 2], "bitfield set"),
    ([OVERWRITE, READ], "bitop geosearchstore sdiffstore sunionstore zdiffstore zinterstore zrangestore zunionstore"),
    ([UPDATE, READ], "sinterstore"),
    ([INSERT.union(KeyUse::ACCESS), READ], "pfmerge"),
    ([READ, OVERWRITE], "copy georadius georadiusbymember sort"),
    ([TAKE, TAKE.union(KeyUse::INCOMPLETE)], "migrate"),
    ([TAKE, CREATE], "renamenx"),
    ([TAKE, OVERWRITE], "rename"),
    ([TAKE, INSERT], "blmove brpoplpush lmove rpoplpush smove"),
];

impl KeyUse {
    pub(super) fn of(name: &str, flags: Flags) -> [Self; 2] {
        let listed = USES.iter().find(|(_, names)| is_among(name, names));
        listed.map_or([if flags.contains(Flags::READONLY) { READ } else { READ_AND_UPDATE }; 2], |(uses, _)| *uses)
    }

    /// The use that the command `name` makes of a key, given its options.
    pub(super) fn settle(self, name: &str, args: Args<'_>) -> Self {
        match name {
            _ if !self.contains(Self::VARIABLE_FLAGS) => self - Self::INCOMPLETE,
            "set" if !args[3..].iter().any(|option| READING_OPTIONS.iter().any(|name| option.is(name))) => OVERWRITE,
            "bitfield" if only_gets(&args[2..]) => READ,
            _ => READ_AND_UPDATE,
        }
    }

    pub(crate) fn reads(self) -> bool {
        self.contains(Self::ACCESS)
    }

    pub(crate) fn writes(self) -> bool {
        self.intersects(Self::UPDATE | Self::INSERT | Self::DELETE)
    }

    /// As Redis spells them.
    pub(crate) fn names(self) -> impl Iterator<Item = String> {
        self.iter_names().map(|(name, _)| if name.len() == 2 { name.to_owned() } else { name.to_ascii_lowercase() })
    }
}

fn only_gets(mut operations: Args<'_>) -> bool {
    loop {
        operations = match operations {
            [] => return true,
            [word, _, _, rest @ ..] if word.is("get") => rest,
            [word, _, rest @ ..] if word.is("overflow") => rest,
            _ => return false,
        };
    }
}
