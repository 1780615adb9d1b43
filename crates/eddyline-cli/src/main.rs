//! The `eddyline` program. Each subcommand has a module.

mod kv;
mod log;
mod operations;
mod serve;

use std::process::ExitCode;

use clap::Parser;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

type Result = std::result::Result<(), Box<dyn std::error::Error>>;

/// Servers built on the eddyline network framework.
#[derive(Debug, Parser)]
#[command(name = "eddyline", version)]
enum Command {
    Serve(serve::Options),
    Kv(kv::Options),
}

fn main() -> ExitCode {
    // In a virtual machine, the first touch of a huge page can stop a loop for 20 ms. A refusal costs only that.
    #[cfg(target_os = "linux")]
    let _ = rustix::thread::disable_transparent_huge_pages(true);
    let outcome = match Command::parse() {
        Command::Serve(options) => serve::run(&options),
        Command::Kv(options) => kv::run(options),
    };
    log::flush();
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("eddyline: {error}");
            ExitCode::FAILURE
        }
    }
}
