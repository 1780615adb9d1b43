//! Writing RDB. Of Redis's encodings this uses only the plainest, which every version reads.

mod feed;
mod output;
mod snapshot;
mod stream;
mod value;

pub(crate) use self::feed::Feed;
pub(super) use self::output::Output;
pub(crate) use self::snapshot::Snapshot;
