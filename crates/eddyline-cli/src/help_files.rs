//! `eddyline completions` and `eddyline man`: files that are generated from the same definitions as `--help`.

use std::fs;
use std::io::{self, Write};
use std::path::Path;

use clap::CommandFactory;

use crate::Command;

pub(crate) fn print_completions(shell: clap_complete::Shell) -> crate::Result {
    // The generator panics if a write fails, so it does not get standard output itself.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Command::command(), "eddyline", &mut script);
    Ok(io::stdout().write_all(&script)?)
}

pub(crate) fn write_man_pages(directory: &Path) -> crate::Result {
    fs::create_dir_all(directory)
        .and_then(|()| clap_mangen::generate_to(Command::command(), directory))
        .map_err(|error| format!("cannot write to {}: {error}", directory.display()).into())
}
