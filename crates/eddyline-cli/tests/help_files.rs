//! Shell completions and man pages.

use std::fs;
use std::process::{Command, Output};

use tempfile::TempDir;

fn run(arguments: &[&str]) -> Output {
    Command::new(env!("CARGO_BIN_EXE_eddyline")).args(arguments).output().unwrap()
}

fn printed(arguments: &[&str]) -> String {
    let output = run(arguments);
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// The long flags that a subcommand's help lists, without their first two dashes.
fn flags(subcommand: &str) -> Vec<String> {
    let help = printed(&[subcommand, "--help"]);
    let flags = help.lines().filter_map(|line| line.trim_start().strip_prefix("--")?.split(' ').next());
    let flags: Vec<_> = flags.map(str::to_owned).collect();
    assert!(flags.iter().any(|flag| flag == "drain-delay"), "{help}");
    flags
}

#[test]
fn each_shell_gets_a_script_of_its_own_with_every_flag() {
    let flags = [flags("serve"), flags("kv")].concat();
    for (shell, mark) in [("bash", "complete -F"), ("Zsh", "#compdef eddyline"), ("fish", "complete -c eddyline")] {
        let script = printed(&["completions", shell]);
        assert!(script.contains(mark), "{shell}");
        assert_eq!(flags.iter().find(|flag| !script.contains(*flag)), None, "{shell}");
    }
}

#[test]
fn each_server_has_a_man_page_with_every_flag_and_its_examples() {
    let folder = TempDir::new().unwrap();
    let pages = folder.path().join("man/man1");
    printed(&["man", pages.to_str().unwrap()]);
    let page = |name: &str| fs::read_to_string(pages.join(name)).unwrap().replace("\\-", "-");
    for subcommand in ["serve", "kv"] {
        assert!(page("eddyline.1").contains(&format!("eddyline-{subcommand}(1)")));
        let page = page(&format!("eddyline-{subcommand}.1"));
        assert_eq!(flags(subcommand).iter().find(|flag| !page.contains(&format!("--{flag}"))), None);
        assert!(page.contains(&format!("  eddyline {subcommand} --")), "{page}");
    }
}

#[test]
fn a_folder_that_cannot_take_the_man_pages_is_named() {
    let output = run(&["man", "/dev/null/man1"]);
    let error = String::from_utf8(output.stderr).unwrap();
    assert!(!output.status.success() && error.starts_with("eddyline: cannot write to /dev/null/man1: "), "{error}");
}
