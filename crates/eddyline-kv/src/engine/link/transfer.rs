//! A replica loads its primary's snapshot as it arrives, beside the old data, which it serves until the new is whole.

use std::mem;

use super::{Fault, Taken, line_of, unexpected};
use crate::engine::node::replication::{Framing, History, Link, Transfer};
use crate::engine::{Engine, dataset, events, replication};
use crate::number::parse_integer;

const END_MARK_BYTES: usize = 40;

impl Engine {
    pub(super) fn read_transfer(&mut self, input: &[u8]) -> Taken {
        events::read_clock(&mut self.store, &mut self.node);
        let Link::Transferring(transfer) = &mut self.upstream().link else { return Ok(0) };
        let (taken, has_ended) = match &transfer.framing {
            None => (read_framing(transfer, input)?, false),
            Some(Framing::EndMark(_)) if !transfer.is_loaded => (load(transfer, input)?, false),
            Some(Framing::EndMark(_)) if input.len() < END_MARK_BYTES => (0, false),
            Some(Framing::EndMark(mark)) if input.starts_with(mark) => (END_MARK_BYTES, true),
            Some(Framing::EndMark(_)) => return Err(Fault::Data("the snapshot is not followed by its mark".into())),
            &Some(Framing::Length(len)) => {
                let left = usize::try_from(len - transfer.loader.offset()).unwrap_or(usize::MAX);
                let taken = load(transfer, &input[..input.len().min(left)])?;
                if transfer.is_loaded != (taken == left) {
                    return Err(Fault::Data(format!("the snapshot does not have the {len} bytes that were announced")));
                }
                (taken, transfer.is_loaded)
            }
        };
        if has_ended {
            self.finish_transfer()?;
        }
        Ok(taken)
    }

    fn finish_transfer(&mut self) -> Result<(), Fault> {
        let Link::Transferring(transfer) = mem::replace(&mut self.upstream().link, Link::Asking) else { return Ok(()) };
        let Transfer { id, offset, loader, .. } = *transfer;
        let snapshot = loader.finish().map_err(unreadable)?;
        let (keys, db) = (snapshot.keyspace.key_count(), replication::stream_db(&snapshot).unwrap_or(0));
        dataset::replace(&mut self.store, &mut self.node, snapshot).map_err(unreadable)?;
        self.node.persistence.data_was_replaced(&mut self.store.effects);
        tracing::info!(keys, "the full sync from the primary is done");
        self.node.drop_replicas();
        self.node.replication.history = History::starting_at(id, offset);
        (self.upstream().db, self.upstream().durability) = (db, Default::default());
        self.start_stream();
        Ok(())
    }
}

fn read_framing(transfer: &mut Transfer, input: &[u8]) -> Taken {
    let Some((line, len)) = line_of(input)? else { return Ok(0) };
    let length = |digits| parse_integer(digits).and_then(|length| length.try_into().ok());
    transfer.framing = match line {
        // A primary sends empty lines while it writes the snapshot to its disk.
        [] => None,
        [b'$', b'E', b'O', b'F', b':', mark @ ..] if mark.len() == END_MARK_BYTES => {
            Some(Framing::EndMark(mark.into()))
        }
        [b'$', digits @ ..] => Some(Framing::Length(length(digits).ok_or_else(|| unexpected(line))?)),
        _ => return Err(unexpected(line)),
    };
    Ok(len)
}

fn load(transfer: &mut Transfer, input: &[u8]) -> Taken {
    let end = transfer.loader.feed(input).map_err(unreadable)?;
    transfer.is_loaded = end.is_some();
    Ok(end.unwrap_or(input.len()))
}

fn unreadable(cause: impl std::fmt::Display) -> Fault {
    Fault::Data(format!("the primary's snapshot cannot be loaded: {cause}"))
}
