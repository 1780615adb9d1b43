//! The replication stream's name and length, and its latest bytes.

use std::collections::VecDeque;
use std::mem;

use eddyline::Bytes;
use eddyline::pipeline::Payload;

/// Small pieces of the stream are gathered into blocks of about this size.
const BLOCK_BYTES: usize = 32 << 10;

/// Two servers with the same `id` and `offset` hold the same data.
#[derive(Debug)]
pub(in crate::engine) struct History {
    pub(in crate::engine) id: String,
    /// How many bytes the stream has had.
    pub(in crate::engine) offset: u64,
    /// The id before the last promotion, and the offset up to which the stream under that id is this one.
    pub(in crate::engine) former: Option<(String, u64)>,
    /// The end of the stream. While this is `None`, writes go unrecorded, so `id` and `offset` say nothing of the data.
    pub(in crate::engine) backlog: Option<Blocks>,
}

impl History {
    /// A history that no other server can share.
    pub(in crate::engine) fn unrecorded(id: String, offset: u64) -> Self {
        Self { id, offset, former: None, backlog: None }
    }

    /// A history that is recorded from `offset` on.
    pub(in crate::engine) fn starting_at(id: String, offset: u64) -> Self {
        Self { backlog: Some(Blocks::default()), ..Self::unrecorded(id, offset) }
    }

    #[inline]
    pub(in crate::engine) fn is_recorded(&self) -> bool {
        self.backlog.is_some()
    }

    /// Goes on under a new id, since another server may go on differently under the old one.
    pub(in crate::engine) fn branch(&mut self, id: String) {
        self.former = Some((mem::replace(&mut self.id, id), self.offset));
    }

    /// Adds to the stream, of which the backlog keeps at least the last `kept_bytes`.
    pub(in crate::engine) fn append(&mut self, piece: &Bytes, kept_bytes: usize) {
        self.offset += piece.len() as u64;
        let Some(backlog) = &mut self.backlog else { return };
        if piece.len() / 2 > kept_bytes {
            // Sharing a part of the piece would keep all of it in memory.
            *backlog = Blocks::default();
            backlog.push(&Bytes::copy_from_slice(&piece[piece.len() - kept_bytes..]));
        } else {
            backlog.push(piece);
        }
        backlog.trim(kept_bytes);
    }

    /// What a server that has got as far as `id` and `offset` lacks, if all of that is in the backlog.
    pub(in crate::engine) fn since(&self, id: &[u8], offset: u64) -> Option<Vec<Bytes>> {
        let is_former = |(former, end): &(String, u64)| former.as_bytes() == id && offset <= *end;
        let is_shared = self.id.as_bytes() == id || self.former.as_ref().is_some_and(is_former);
        let backlog = self.backlog.as_ref().filter(|_| is_shared)?;
        let lacking = usize::try_from(self.offset.checked_sub(offset)?).ok()?;
        Some(backlog.after(backlog.len().checked_sub(lacking)?).collect())
    }
}

/// Bytes in blocks that can be sent to several replicas without a copy.
#[derive(Debug, Default)]
pub(in crate::engine) struct Blocks {
    whole: VecDeque<Bytes>,
    tail: Vec<u8>,
    len: usize,
}

impl Blocks {
    pub(in crate::engine) fn len(&self) -> usize {
        self.len
    }

    pub(in crate::engine) fn push(&mut self, piece: &Bytes) {
        self.len += piece.len();
        let is_large = piece.len() >= Payload::MIN_SHARED_BYTES;
        if !self.tail.is_empty() && (is_large || self.tail.len() + piece.len() > BLOCK_BYTES) {
            self.whole.push_back(Bytes::copy_from_slice(&self.tail));
            self.tail.clear();
        }
        if is_large { self.whole.push_back(piece.clone()) } else { self.tail.extend_from_slice(piece) }
    }

    /// All but the first `skipped` bytes.
    pub(in crate::engine) fn after(&self, mut skipped: usize) -> impl Iterator<Item = Bytes> {
        self.whole.iter().cloned().chain([Bytes::copy_from_slice(&self.tail)]).filter_map(move |block| {
            let start = skipped.min(block.len());
            skipped -= start;
            (start < block.len()).then(|| block.slice(start..))
        })
    }

    /// Drops the oldest blocks, as long as `kept_bytes` are left.
    pub(in crate::engine) fn trim(&mut self, kept_bytes: usize) {
        while let Some(block) = self.whole.pop_front_if(|block| self.len - block.len() >= kept_bytes) {
            self.len -= block.len();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_backlog_gives_the_stream_s_own_bytes_from_any_offset_that_it_must_keep_and_stays_small() {
        let mut rng = fastrand::Rng::with_seed(1);
        for kept_bytes in [1, 5000, 100_000] {
            let (mut history, mut stream) = (History::starting_at("a".to_owned(), 0), Vec::<u8>::new());
            for _ in 0..200 {
                let mut piece = vec![0; 1 << rng.u32(..19)];
                rng.fill(&mut piece);
                stream.extend(&piece);
                history.append(&piece.into(), kept_bytes);
                let kept = history.backlog.as_ref().unwrap().len();
                assert!((kept_bytes.min(stream.len())..=3 * kept_bytes + 2 * BLOCK_BYTES).contains(&kept));
                for offset in [stream.len() - kept, stream.len() - rng.usize(..=kept), stream.len()] {
                    assert!(history.since(b"a", offset as u64).unwrap().concat() == stream[offset..]);
                }
                let outside = [(stream.len() - kept).wrapping_sub(1), stream.len() + 1];
                assert_eq!(outside.map(|offset| history.since(b"a", offset as u64)), [None, None]);
            }
        }
    }

    #[test]
    fn the_former_id_holds_only_up_to_the_branch() {
        let mut history = History::starting_at("old".to_owned(), 10);
        history.append(&"shared".into(), 100);
        history.branch("new".to_owned());
        history.append(&"own".into(), 100);
        let since = |id: &str, offset| history.since(id.as_bytes(), offset).map(|blocks| blocks.concat());
        assert_eq!([since("old", 16), since("new", 17)], [Some(b"own".to_vec()), Some(b"wn".to_vec())]);
        assert_eq!([since("old", 17), since("other", 16)], [None, None]);
    }
}
