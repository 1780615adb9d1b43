//! The crate's modules form layers, and none uses one that is above it or beside it.

use std::fs;
use std::path::{Path, PathBuf};

const SOURCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src");

/// Lowest first.
const LAYERS: &[&[&str]] = &[
    &["sync"],
    &["driver", "error", "latency", "mailbox", "memory", "registry"],
    &["event_loop"],
    &["group", "signal", "task", "time", "watchdog"],
    &["stage", "watch"],
    &["fs"],
    &["link"],
    &["control"],
    &["pipeline"],
    &["broadcast", "transport"],
    &["channel"],
    &["codec"],
    &["net"],
    &["handler", "pool", "process", "stdio", "testing"],
    &["cluster"],
];

fn files_of(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| files_of(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.to_owned()],
    }
}

fn first_name(path: &str) -> &str {
    path.trim_start().split(|it: char| !it.is_alphanumeric() && it != '_').next().unwrap()
}

/// The first name of each path that follows `prefix` in `code`, or of each path in the braces that follow it.
fn names_after<'a>(prefix: &str, code: &'a str) -> Vec<&'a str> {
    let mut names = Vec::new();
    for rest in code.split(prefix).skip(1) {
        let mut depth = 0;
        names.push(first_name(rest));
        for (at, symbol) in rest.char_indices().take_while(|_| rest.starts_with('{')) {
            depth += i32::from(symbol == '{') - i32::from(symbol == '}');
            match (depth, symbol) {
                (0, _) => break,
                (1, '{' | ',') => names.push(first_name(&rest[at + 1..])),
                _ => {}
            }
        }
    }
    names.retain(|name| !name.is_empty());
    names
}

fn layer_of(module: &str) -> Option<usize> {
    LAYERS.iter().position(|layer| layer.contains(&module))
}

/// The module that `crate::name` leads to: itself, or the one from which the crate's root re-exports it.
fn module_of<'a>(name: &'a str, root: &'a str) -> Option<&'a str> {
    let mut exports = root.lines().filter_map(|line| line.strip_prefix("pub use "));
    let exported = exports.find(|line| names_after("::", line).contains(&name)).map(first_name);
    [Some(name), exported].into_iter().flatten().find(|module| layer_of(module).is_some())
}

#[test]
fn each_module_uses_only_the_layers_below_its_own() {
    let (source, mut faults, mut uses) = (Path::new(SOURCE), Vec::new(), 0);
    let root = fs::read_to_string(source.join("lib.rs")).unwrap();
    for file in files_of(source).into_iter().filter(|file| *file != source.join("lib.rs")) {
        let path = file.strip_prefix(source).unwrap();
        let module = first_name(path.to_str().unwrap());
        let layer = layer_of(module).unwrap_or_else(|| panic!("add `{module}` to `LAYERS`"));
        let text = fs::read_to_string(&file).unwrap();
        let code = text.lines().filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>().join("\n");
        if ["os::unix", "os::linux", "target_os"].iter().any(|mark| code.contains(mark)) {
            faults.push(format!("{} names a system; move that to the driver crate's `sys`", path.display()));
        }
        // As many `super`s as lead from this file to the crate's root are another way to write `crate`.
        let to_root = "super::".repeat(path.iter().count() - usize::from(path.ends_with("mod.rs")));
        let names = [names_after("crate::", &code), names_after(&to_root, &code)].concat();
        for used in names.into_iter().filter_map(|name| module_of(name, &root)).filter(|used| *used != module) {
            uses += 1;
            if layer_of(used) >= Some(layer) {
                faults.push(format!("{} uses `{used}`", path.display()));
            }
        }
    }
    assert!(uses > 100, "only {uses} uses were found, so the search is broken");
    assert!(faults.is_empty(), "{faults:#?}");
}
