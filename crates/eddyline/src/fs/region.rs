//! Reading a file region a slice at a time, for output that cannot go by sendfile.

use std::io;

use bytes::Bytes;
use eddyline_driver::FileRegion;

use super::file;

/// Small enough to stay in the CPU's cache between being read and being used.
pub(crate) const SLICE_BYTES: usize = 64 << 10;

/// The start of a region that is not empty. It is an error if the file has nothing there.
pub(crate) async fn first_slice(region: FileRegion) -> io::Result<Bytes> {
    let slice = file::read(region.file, region.offset, region.len.min(SLICE_BYTES as u64) as usize).await?;
    if slice.is_empty() {
        let problem = "a file is shorter than the range that was being sent from it";
        return Err(io::Error::new(io::ErrorKind::UnexpectedEof, problem));
    }
    Ok(slice.into())
}

/// What is left of `region` after `len` bytes, if anything.
pub(crate) fn without_first(region: FileRegion, len: usize) -> Option<FileRegion> {
    let len = len as u64;
    (region.len > len).then(|| FileRegion { offset: region.offset + len, len: region.len - len, ..region })
}
