//! The `gateway` example and its client, as whole processes.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Command, Stdio};

use eddyline::driver::Backend;
use tempfile::TempDir;

use crate::peer::AUTHORITY;
use crate::support::{Process, example_path};

struct Program {
    child: Process,
    output: Box<dyn BufRead>,
}

fn example(name: &str, folder: &TempDir, backend: Backend) -> Command {
    let mut command = Command::new(example_path(name));
    command.current_dir(folder).env("EDDYLINE_DRIVER", backend.to_string()).env("EDDYLINE_LOOPS", "2");
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

impl Program {
    /// Also gives the address that it listens on.
    fn gateway(folder: &TempDir, address: &str, backend: Backend) -> (Self, String) {
        let arguments = [address, "cert.pem", "key.pem", "devices.txt"];
        let mut child = Process::spawn(example("gateway", folder, backend).args(arguments));
        let mut gateway = Self { output: Box::new(BufReader::new(child.stderr.take().unwrap())), child };
        let address = gateway.await_line("listening on ").split_whitespace().next().unwrap().to_owned();
        (gateway, address)
    }

    fn device(folder: &TempDir, address: &str, token: &str, backend: Backend) -> Self {
        let mut command = example("gateway-client", folder, backend);
        let mut child = Process::spawn(command.args([address, "authority.pem", "pump"]).env("TOKEN", token));
        Self { output: Box::new(BufReader::new(child.stdout.take().unwrap())), child }
    }

    /// What follows `text` on the next line that has it.
    fn await_line(&mut self, text: &str) -> String {
        let mut lines = (&mut self.output).lines().map(Result::unwrap);
        lines.find_map(|line| Some(line.split_once(text)?.1.to_owned())).expect("the program ended")
    }

    fn type_line(&mut self, line: &str) {
        writeln!(self.child.stdin.as_ref().unwrap(), "{line}").unwrap();
    }
}

fn folder() -> TempDir {
    let (folder, issued) = (TempDir::new().unwrap(), AUTHORITY.issue("127.0.0.1"));
    fs::write(folder.path().join("authority.pem"), AUTHORITY.pem()).unwrap();
    fs::write(folder.path().join("cert.pem"), issued.chain).unwrap();
    fs::write(folder.path().join("key.pem"), issued.key).unwrap();
    fs::write(folder.path().join("devices.txt"), "valve other\r\n\r\npump  secret\r\n").unwrap();
    folder
}

on_both_drivers! {
    fn a_device_logs_in_reports_gets_pushes_and_is_ended_by_its_second_login(backend) {
        let folder = folder();
        let (mut gateway, address) = Program::gateway(&folder, "127.0.0.1:0", backend);
        let mut first = Program::device(&folder, &address, "secret", backend);
        assert_eq!(first.await_line("login: "), "welcome");
        assert_eq!(first.await_line("report 1: "), "noted");
        gateway.type_line("pump start");
        assert_eq!(first.await_line("push: "), "start");

        let mut second = Program::device(&folder, &address, "secret", backend);
        assert_eq!(first.await_line("goodbye: "), "logged in elsewhere");
        assert_eq!(second.await_line("report 1: "), "noted");
        gateway.type_line("pump stop");
        assert_eq!(second.await_line("push: "), "stop");
    }

    fn a_wrong_token_is_refused_and_the_report_behind_it_is_never_answered(backend) {
        let folder = folder();
        let (_gateway, address) = Program::gateway(&folder, "127.0.0.1:0", backend);
        let mut output = String::new();
        Program::device(&folder, &address, "other", backend).output.read_to_string(&mut output).unwrap();
        assert_eq!(output, "goodbye: unknown name or token\n");
    }
}
