//! The examples `seda` and `seda-classic`, as whole processes.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use crate::common::{Process, example_path};
use crate::sockets::{drivers, exchange};
use crate::support::{get, responses};

const CASES: [(&str, u16, &str); 14] = [
    ("/add?a=2&b=3", 200, "5"),
    ("/add?a=9223372036854775806&b=1", 200, "9223372036854775807"),
    ("/add?a=9223372036854775807&b=1", 400, "the result does not fit in 64 bits"),
    ("/add?a=9223372036854775808&b=0", 400, "the parameter `a` is invalid: number too large to fit in target type"),
    ("/add?a=two&b=3", 400, "the parameter `a` is invalid: invalid digit found in string"),
    ("/add?a=2", 400, "the parameter `b` is missing"),
    ("/pow?a=2&b=10", 200, "1024"),
    ("/pow?a=-2&b=63", 200, "-9223372036854775808"),
    ("/pow?a=2&b=63", 400, "the result does not fit in 64 bits"),
    ("/pow?a=2&b=-1", 400, "the parameter `b` is invalid: invalid digit found in string"),
    ("/work?us=100", 200, "done"),
    ("/work?us=10000001", 400, "one request may ask for 10s of work at most"),
    ("/work?us=-1", 400, "the parameter `us` is invalid: invalid digit found in string"),
    ("/other", 404, "Not Found"),
];

fn answers_every_case_in_order(example: &str) {
    for backend in drivers() {
        let mut command = Command::new(example_path(example));
        command.arg("127.0.0.1:0").env("EDDYLINE_DRIVER", backend.to_string()).stderr(Stdio::piped());
        let mut program = Process::spawn(&mut command);
        let line = BufReader::new(program.stderr.as_mut().unwrap()).lines().next().unwrap().unwrap();
        let address = line.strip_prefix("listening on ").unwrap().parse().unwrap();
        let answers = responses(&exchange(address, CASES.map(|(target, ..)| get(target)).concat().as_bytes()));
        assert_eq!(answers.len(), CASES.len());
        for ((target, status, text), (answer, _, body)) in CASES.into_iter().zip(answers) {
            assert_eq!((answer, str::from_utf8(&body).unwrap().trim_end()), (status, text), "{target}");
        }
    }
}

#[test]
fn seda_computes_and_refuses_bad_or_overflowing_numbers() {
    answers_every_case_in_order("seda");
}

#[test]
fn seda_classic_gives_the_same_answers() {
    answers_every_case_in_order("seda-classic");
}
