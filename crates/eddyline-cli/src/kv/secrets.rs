//! Takes passwords out of the command line that `ps` shows.

use std::ffi::OsString;
use std::fs::{self, OpenOptions};
use std::io;
use std::os::unix::fs::FileExt;

use eddyline_kv::Config;

/// After this, `std::env::args` shows the same as `ps`.
pub(super) fn hide(arguments: &[OsString]) {
    let shown: Vec<_> = arguments.iter().map(|argument| argument.as_encoded_bytes()).collect();
    let masked = masked(&shown);
    if masked != shown
        && let Err(error) = overwrite_arguments(&masked.join(&0))
    {
        tracing::warn!(%error, "a password on the command line stays visible to other users; put it in a settings file");
    }
}

/// The same arguments, each as long as before, with stars for the values of secret settings.
fn masked(arguments: &[&[u8]]) -> Vec<Vec<u8>> {
    let (mut is_secret, mut awaits_value) = (false, false);
    let mask = |argument: &&[u8]| {
        let mut kept = 0;
        // A setting's first value may start with dashes too.
        if !(std::mem::take(&mut awaits_value) && is_secret) && argument.starts_with(b"--") {
            let name =
                argument[2..].split(|byte| *byte == b'=' || byte.is_ascii_whitespace()).next().unwrap_or_default();
            is_secret = Config::SECRETS.iter().any(|secret| name.eq_ignore_ascii_case(secret.as_bytes()));
            (awaits_value, kept) = (argument.len() == name.len() + 2, name.len() + 3);
        }
        let mut masked = argument.to_vec();
        masked.iter_mut().skip(kept).filter(|_| is_secret).for_each(|byte| *byte = b'*');
        masked
    };
    arguments.iter().map(mask).collect()
}

/// Linux reads the command line from the process's own memory, at an address that it gives in field 48 of `stat`.
fn overwrite_arguments(bytes: &[u8]) -> io::Result<()> {
    let stat = fs::read_to_string("/proc/self/stat")?;
    // The second field is the program's name, in parentheses, and may have spaces.
    let mut fields =
        stat.rsplit(')').next().unwrap_or_default().split_whitespace().skip(48 - 3).flat_map(str::parse::<u64>);
    let (start, end) = fields.next().zip(fields.next()).ok_or(io::ErrorKind::InvalidData)?;
    // Under an emulator or a loader, the kernel's arguments are not the program's.
    if end.checked_sub(start) != Some(bytes.len() as u64 + 1) {
        return Err(io::ErrorKind::InvalidData.into());
    }
    OpenOptions::new().write(true).open("/proc/self/mem")?.write_all_at(bytes, start)
}
