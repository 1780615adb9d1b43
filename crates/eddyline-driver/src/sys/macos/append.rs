//! Appending to a file that was not opened for that.

use std::fs::File;
use std::io::{self, ErrorKind, Write};

use rustix::fs::{OFlags, fcntl_getfl, fcntl_setfl};

/// Only the kernel can find the end and write there in one step, and macOS has no flag that asks this of a single write.
/// So the descriptor has `O_APPEND` for the moment. A file's writes are made one at a time, so no other is affected.
pub(crate) fn append(mut file: &File, bytes: &[u8]) -> io::Result<usize> {
    if !file.metadata()?.is_file() {
        return Err(ErrorKind::Unsupported.into());
    }
    let flags = fcntl_getfl(file)?;
    fcntl_setfl(file, flags | OFlags::APPEND)?;
    let written = file.write(bytes);
    fcntl_setfl(file, flags)?;
    written
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;
    use std::{fs, thread};

    use super::*;

    #[test]
    fn two_writers_lose_nothing_and_can_still_write_at_an_offset() {
        let shared = tempfile::NamedTempFile::new().unwrap();
        let files = [(); 2].map(|()| shared.reopen().unwrap());
        thread::scope(|scope| {
            for file in &files {
                scope.spawn(move || (0..1000).for_each(|_| assert_eq!(append(file, b"a").unwrap(), 1)));
            }
        });
        files[0].write_all_at(b"b", 0).unwrap();
        assert_eq!(fs::read_to_string(&shared).unwrap(), format!("b{}", "a".repeat(1999)));
    }
}
