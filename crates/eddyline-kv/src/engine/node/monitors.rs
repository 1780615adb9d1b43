//! The feed of `MONITOR`: one line for each command that runs.

use std::io::Write;

use eddyline::Bytes;

use super::Node;
use super::slowlog::is_secret;
use crate::call::Args;
use crate::engine::session::Session;

impl Node {
    /// Shows the command `name` to every client in `MONITOR`.
    #[inline(never)]
    pub(in crate::engine) fn feed_monitors(
        &mut self,
        session: &Session,
        is_from_script: bool,
        name: &str,
        args: Args<'_>,
    ) {
        let (now, identity) = ((self.clock)(), &self.clients[session.client].identity);
        let source = match identity.is_unix {
            _ if is_from_script => "lua".to_owned(),
            true => format!("unix:{}", self.config.unix_socket),
            false => identity.address.clone(),
        };
        let mut line = format!("+{}.{:06} [{} {source}]", now.as_secs(), now.subsec_micros(), session.db).into_bytes();
        for (position, word) in args.iter().enumerate() {
            line.push(b' ');
            quote(if is_secret(name, args, position) { b"(redacted)" } else { word }, &mut line);
        }
        line.extend(b"\r\n");
        let line = Bytes::from(line);
        self.monitors.clone().into_iter().for_each(|monitor| self.push(monitor, &line));
    }
}

/// Writes a word in double quotes, as an inline command would have it.
fn quote(word: &[u8], line: &mut Vec<u8>) {
    line.push(b'"');
    for &byte in word {
        match byte {
            b'"' | b'\\' | b'\n' | b'\r' | b'\t' => line.extend(byte.escape_ascii()),
            0x07 => line.extend(b"\\a"),
            0x08 => line.extend(b"\\b"),
            b' '..=b'~' => line.push(byte),
            _ => _ = write!(line, "\\x{byte:02x}"),
        }
    }
    line.push(b'"');
}
