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

    /// Whether the backlog has all that a server lacks which has got as far as `id` and `offset`.
    pub(in crate::engine) fn continues(&self, id: &[u8], offset: u64) -> bool {
        let is_former = |(former, end): &(String, u64)| former.as_bytes() == id && offset <= *end;
        (self.id.as_bytes() == id || self.former.as_ref().is_some_and(is_former)) && self.place_of(offset).is_some()
    }

    /// Some of the stream from `offset` on, unless that is its end or is not in the backlog.
    pub(in crate::engine) fn block_at(&self, offset: u64) -> Option<Bytes> {
        self.backlog.as_ref()?.block_at(self.place_of(offset)?)
    }

    /// How many bytes of the backlog come before `offset`.
    fn place_of(&self, offset: u64) -> Option<usize> {
        self.backlog.as_ref()?.len().checked_sub(self.offset.checked_sub(offset)?.try_into().ok()?)
    }
}

/// Bytes in blocks that can be sent to several replicas without a copy.
#[derive(Debug, Default)]
pub(in crate::engine) struct Blocks {
    /// Each with the number of bytes that were ever pushed before it.
    whole: VecDeque<(usize, Bytes)>,
    tail: Vec<u8>,
    /// How many bytes have been dropped from the start, and how many have been pushed.
    start: usize,
    end: usize,
}

impl Blocks {
    pub(in crate::engine) fn len(&self) -> usize {
        self.end - self.start
    }

    pub(in crate::engine) fn push(&mut self, piece: &Bytes) {
        let is_large = piece.len() >= Payload::MIN_SHARED_BYTES;
        if !self.tail.is_empty() && (is_large || self.tail.len() + piece.len() > BLOCK_BYTES) {
            self.whole.push_back((self.end - self.tail.len(), Bytes::copy_from_slice(&self.tail)));
            self.tail.clear();
        }
        if is_large {
            self.whole.push_back((self.end, piece.clone()))
        } else {
            self.tail.extend_from_slice(piece)
        }
        self.end += piece.len();
    }

    /// Every block, in order.
    pub(in crate::engine) fn all(&self) -> impl Iterator<Item = Bytes> {
        self.whole.iter().map(|(_, block)| block.clone()).chain([Bytes::copy_from_slice(&self.tail)])
    }

    /// Drops the oldest blocks, as long as `kept_bytes` are left.
    pub(in crate::engine) fn trim(&mut self, kept_bytes: usize) {
        while let Some((_, block)) = self.whole.pop_front_if(|(at, block)| self.end - *at - block.len() >= kept_bytes) {
            self.start += block.len();
        }
    }

    /// The rest of the block that has the byte after the first `skipped`, if there is such a byte.
    fn block_at(&self, skipped: usize) -> Option<Bytes> {
        let (wanted, tail_start) = (self.start + skipped, self.end - self.tail.len());
        if wanted >= tail_start {
            return (wanted < self.end).then(|| Bytes::copy_from_slice(&self.tail[wanted - tail_start..]));
        }
        let (at, block) = &self.whole[self.whole.partition_point(|(at, _)| *at <= wanted) - 1];
        Some(block.slice(wanted - at..))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn since(history: &History, id: &str, offset: usize) -> Option<Vec<u8>> {
        let mut lacking = history.continues(id.as_bytes(), offset as u64).then(Vec::new)?;
        while let Some(block) = history.block_at((offset + lacking.len()) as u64) {
            lacking.extend_from_slice(&block);
        }
        Some(lacking)
    }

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
                    assert!(since(&history, "a", offset).unwrap() == stream[offset..]);
                }
                let outside = [(stream.len() - kept).wrapping_sub(1), stream.len() + 1];
                assert_eq!(outside.map(|offset| since(&history, "a", offset)), [None, None]);
            }
        }
    }

    #[test]
    fn the_former_id_holds_only_up_to_the_branch() {
        let mut history = History::starting_at("old".to_owned(), 10);
        history.append(&"shared".into(), 100);
        history.branch("new".to_owned());
        history.append(&"own".into(), 100);
        let since = |id: &str, offset| since(&history, id, offset);
        assert_eq!([since("old", 16), since("new", 17)], [Some(b"own".to_vec()), Some(b"wn".to_vec())]);
        assert_eq!([since("old", 17), since("other", 16)], [None, None]);
    }
}
