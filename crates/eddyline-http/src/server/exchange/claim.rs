//! Counting a response that waits for its client against the server's output budget.

use std::task::Waker;

use eddyline::channel::{Claim, OutputBudget};

use super::Responder;
use crate::body::{BodyWriter, Source};
use crate::totals::DESCRIPTORS;

/// Makes `claim` stand for what `writer` holds, now that it has run out of room.
pub(super) fn renew<R: Responder>(
    claim: &mut Option<Box<Claim>>,
    writer: &BodyWriter,
    written_before: u64,
    budget: &OutputBudget,
    waker: &Waker,
) {
    if let Some(claim) = claim {
        if writer.written_bytes() > written_before {
            claim.note_progress();
        }
        return;
    }
    let bytes = match writer.body().0 {
        // The limit on connections allows each one file. Streams have many, which may take a third of the descriptors.
        Source::File(_) if R::IS_MULTIPLEXED => budget.limit() / (*DESCRIPTORS / 3).max(1),
        _ => writer.held_bytes(),
    };
    if bytes > 0 {
        claim.insert(Box::new(budget.claim(waker))).resize(bytes);
    }
}
