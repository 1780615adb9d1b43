//! Choosing a back end for a request.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

use eddyline::time;

use super::BackEnd;
use crate::Request;

/// How a proxy chooses among its healthy back ends.
///
/// All but the first are *consistent hashes*: requests with the same key go to the same back end, and when a back end
/// leaves or joins, only its own keys move. A request that lacks the key goes by fewest requests.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Balance {
    /// The one with the fewest requests in progress. Those that tie take turns.
    #[default]
    FewestRequests,
    /// By the client's IP address.
    ClientAddress,
    /// By the path, without the query.
    Path,
    /// By the value of this header field.
    Header(String),
    /// By the value of this cookie.
    Cookie(String),
}

impl Balance {
    /// The hash of the request's key, if it has one.
    pub(super) fn key(&self, request: &Request<'_>) -> Option<u64> {
        match self {
            Self::FewestRequests => None,
            Self::ClientAddress => request.connection().peer.map(|peer| stable_hash(peer.ip().to_canonical())),
            Self::Path => Some(stable_hash(request.path())),
            Self::Header(name) => request.headers().get_all(name).next().map(stable_hash),
            Self::Cookie(name) => {
                let mut cookies = request.headers().get_all("cookie").flat_map(|line| line.split(|&byte| byte == b';'));
                cookies
                    .find_map(|pair| pair.trim_ascii().strip_prefix(name.as_bytes())?.strip_prefix(b"="))
                    .map(stable_hash)
            }
        }
    }
}

/// The best of the back ends that have not been `tried`, by its index, and whether it is available. One that is not
/// comes up only when no other is left. `turn` breaks ties.
pub(super) fn choose(back_ends: &[BackEnd], tried: &[usize], key: Option<u64>, turn: usize) -> Option<(usize, bool)> {
    let now = time::recent();
    let rank = |index: usize| {
        let back_end = &back_ends[index];
        // This is rendezvous hashing: each key puts the back ends in an order of its own.
        let score = key.map_or_else(|| back_end.active() as u64, |key| stable_hash((key, back_end.0.seed)));
        (index, !back_end.0.health.is_available(now), score)
    };
    let first = turn % back_ends.len();
    let untried = (first..back_ends.len()).chain(0..first).filter(|index| !tried.contains(index));
    let best = untried.map(rank).min_by_key(|&(_, is_avoided, score)| (is_avoided, score));
    best.map(|(index, is_avoided, _)| (index, !is_avoided))
}

/// It is the same in every process, so that several proxies agree, and a restart moves no key.
pub(super) fn stable_hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(value)
}
