//! Sending a file as it was when it was opened, or failing.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::sync::Arc;

use eddyline_driver::FileRegion;

use super::{RegionReader, Stamp, read_region, read_region_cached};

/// Enough of a file's end that an overwrite is unlikely to leave the same bytes in the same place.
const ENDING_BYTES: u64 = 512;

/// An open file in the state that it had at one moment.
///
/// A program that overwrites a file in place, as `cp` does, gives whoever is reading it the start of one text and the
/// end of another. A revision's [`reader`](Self::reader) fails instead of finishing such a mixture. Appending to the
/// file, renaming it, removing it or replacing it with another does no harm.
#[derive(Clone, Debug)]
pub struct Revision(Arc<Recorded>);

#[derive(Debug)]
struct Recorded {
    file: Arc<File>,
    stamp: Stamp,
    /// The file's last bytes. The stamp alone cannot tell an append from a longer text.
    ending: Vec<u8>,
}

impl Revision {
    /// Records `file`, whose current stamp is `stamp`. It may wait for the disk, so call it from
    /// [`run_blocking`](super::run_blocking).
    pub fn record(file: Arc<File>, stamp: Stamp) -> io::Result<Self> {
        Ok(Self(Arc::new(Recorded { ending: read_region(ending(&file, stamp.len))?, file, stamp })))
    }

    /// Like [`record`](Self::record), but fails with `WouldBlock` instead of waiting for the disk.
    pub fn record_cached(file: Arc<File>, stamp: Stamp) -> io::Result<Self> {
        Ok(Self(Arc::new(Recorded { ending: read_region_cached(ending(&file, stamp.len))?, file, stamp })))
    }

    /// The stamp that the file had.
    pub fn stamp(&self) -> &Stamp {
        &self.0.stamp
    }

    /// A reader for a range of the revision's bytes.
    pub fn reader(&self, range: Range<u64>) -> RegionReader {
        let region = FileRegion { file: self.0.file.clone(), offset: range.start, len: range.end - range.start };
        RegionReader::of_revision(region, self.clone())
    }

    /// Reads all of the revision's bytes. It may wait for the disk.
    ///
    /// # Errors
    /// If the file cannot be read, and `InvalidData` if it has been overwritten.
    pub fn read(&self) -> io::Result<Vec<u8>> {
        let bytes = read_region(FileRegion { file: self.0.file.clone(), offset: 0, len: self.0.stamp.len })?;
        self.verify().map(|()| bytes)
    }

    /// Whether anything at all may have happened to the file.
    pub(super) fn has_new_stamp(&self) -> bool {
        !self.0.file.metadata().is_ok_and(|metadata| Stamp::from(&metadata) == self.0.stamp)
    }

    /// Fails if the file has been overwritten. It may wait for the disk.
    pub(super) fn verify(&self) -> io::Result<()> {
        let Recorded { file, stamp, ending: recorded_ending } = &*self.0;
        let now = Stamp::from(&file.metadata()?);
        let may_be_intact = now.len > stamp.len || (now.len, now.modified) == (stamp.len, stamp.modified);
        if may_be_intact && read_region(ending(file, stamp.len))? == *recorded_ending {
            return Ok(());
        }
        Err(io::Error::new(ErrorKind::InvalidData, "a file was overwritten while it was being read"))
    }
}

fn ending(file: &Arc<File>, file_len: u64) -> FileRegion {
    let len = file_len.min(ENDING_BYTES);
    FileRegion { file: file.clone(), offset: file_len - len, len }
}
