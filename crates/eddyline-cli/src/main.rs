//! The `eddyline` program. Each subcommand has a module.

mod help_files;
mod kv;
mod log;
mod memory;
mod operations;
mod serve;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use eddyline::signal::{self, Signal};

type Result = std::result::Result<(), Box<dyn std::error::Error>>;

/// Servers built on the eddyline network framework.
#[derive(Debug, Parser)]
#[command(name = "eddyline", version)]
enum Command {
    Serve(Box<serve::Options>),
    Kv(kv::Options),
    /// Prints a script with which a shell completes this program's subcommands and flags.
    Completions {
        /// The shell that will read the script
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
    /// Writes the man pages of this program and of its subcommands.
    Man {
        /// Where to write them, such as /usr/local/share/man/man1; it is created if it is missing
        #[arg(value_name = "DIR", value_hint = clap::ValueHint::DirPath)]
        directory: PathBuf,
    },
}

fn run(command: Command) -> Result {
    // A closing terminal sends the first and log rotation either, and neither means that a server should end.
    signal::survive(&[Signal::HANG_UP, Signal::USER_1])?;
    // mimalloc seldom reuses a free page for blocks of another size, and the cache must keep close to `maxmemory`.
    memory::set_up(Duration::from_millis(if matches!(command, Command::Kv(_)) { 100 } else { 1000 }))?;
    match command {
        Command::Serve(options) => serve::run(*options),
        Command::Kv(options) => kv::run(options),
        Command::Completions { shell } => help_files::print_completions(shell),
        Command::Man { directory } => help_files::write_man_pages(&directory),
    }
}

fn main() -> ExitCode {
    let outcome = run(Command::parse());
    log::flush();
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("eddyline: {error}");
            ExitCode::FAILURE
        }
    }
}
