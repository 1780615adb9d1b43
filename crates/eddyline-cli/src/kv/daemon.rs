//! What an init script expects of redis-server: `daemonize` and `pidfile`.

use std::io::{self, BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::{env, fs};

use eddyline_kv::Config;

/// Marks the copy of the program that runs in the background. It tells its starter how it fared on standard output.
const DETACHED: &str = "EDDYLINE_DETACHED";
const READY: &str = "ready";

fn is_detached() -> bool {
    env::var_os(DETACHED).is_some()
}

/// A service manager follows the process that it started, so under one `daemonize` does not apply.
pub(super) fn should_detach(config: &Config) -> bool {
    let is_supervised =
        config.get("supervised").is_some_and(|it| it == "systemd") || env::var_os("NOTIFY_SOCKET").is_some();
    config.get("daemonize").is_some_and(|it| it == "yes") && !is_supervised && !is_detached()
}

/// Starts the program again in the background, and returns once it is listening or has failed.
pub(super) fn detach(arguments: &[std::ffi::OsString]) -> crate::Result {
    let mut command = Command::new(env::current_exe()?);
    command.args(&arguments[1..]).env(DETACHED, "1").stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
    let report = BufReader::new(command.spawn()?.stdout.take().expect("it is piped")).lines().next().transpose()?;
    match report {
        Some(line) if line == READY => Ok(()),
        Some(problem) => Err(problem.into()),
        None => Err("the server ended as it started".into()),
    }
}

/// Leaves the terminal, and tells the starter that the server is listening, or why it is not.
pub(super) fn report(problem: Option<&dyn std::error::Error>) {
    if is_detached() {
        _ = rustix::process::setsid();
        // After the first report the starter has gone, and the write fails.
        _ = io::Write::write_all(
            &mut io::stdout(),
            format!("{}\n", problem.map_or(READY.into(), ToString::to_string)).as_bytes(),
        );
    }
}

/// The file that names this process.
#[derive(Clone)]
pub(super) struct PidFile(PathBuf);

impl PidFile {
    pub(super) fn of(config: &Config) -> Option<Self> {
        config.get("pidfile").filter(|path| !path.is_empty()).map(|path| Self(path.into()))
    }

    /// As in Redis, the server runs on without it.
    pub(super) fn write(&self) {
        if let Err(error) = fs::write(&self.0, Self::contents()) {
            tracing::warn!(%error, path = %self.0.display(), "cannot write the pid file");
        }
    }

    /// Another server's file stays, if this one failed because that one has the port.
    pub(super) fn remove(&self) {
        if fs::read_to_string(&self.0).is_ok_and(|contents| contents == Self::contents()) {
            _ = fs::remove_file(&self.0);
        }
    }

    fn contents() -> String {
        format!("{}\n", std::process::id())
    }
}
