//! The crate's modules form layers: none imports one above it, or one beside it.

use std::fs;
use std::path::{Path, PathBuf};

/// Lowest first.
const CRATE: &[&str] = &[
    "error glob number",
    "resp",
    "storage value",
    "keyspace",
    "effects rdb",
    "call",
    "table",
    "catalog",
    "acl",
    "commands config script",
    "engine",
    "server",
];
const ENGINE: &[&str] = &[
    "backlog index lazy_free registry",
    "session",
    "node store",
    "context dataset events",
    "replication",
    "dispatch prefetch",
    "commands",
    "scheduler",
    "link",
    "figures housekeeping persistence",
];

fn sources(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| sources(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.to_owned()],
    }
}

/// The first name of each path that follows `prefix`, as in `prefix::name` or `prefix::{name, other::Item}`.
fn names_after<'a>(text: &'a str, prefix: &'a str) -> impl Iterator<Item = &'a str> {
    text.split(prefix).skip(1).flat_map(|rest| {
        let paths =
            rest.strip_prefix('{').map_or(vec![rest], |list| list[..list.find('}').unwrap()].split(',').collect());
        paths.into_iter().filter_map(|path| path.trim().split(|it: char| !it.is_alphanumeric() && it != '_').next())
    })
}

/// The imports within `folder`, whose module is `path`, that go against `layers`.
fn violations(folder: &Path, path: &str, layers: &[&str]) -> Vec<String> {
    let place = |module: &str| {
        let mut groups = layers.iter().enumerate().flat_map(|(at, layer)| layer.split(' ').map(move |it| (at, it)));
        groups.find(|(_, group)| *group == module)
    };
    let mut found = Vec::new();
    for file in sources(folder).into_iter().filter(|file| file.extension().is_some_and(|it| it == "rs")) {
        let relative = file.strip_prefix(folder).unwrap().with_extension("").display().to_string();
        if ["lib", "mod", "harness"].contains(&&*relative) || relative.contains("tests") {
            continue;
        }
        let module = relative.split('/').next().unwrap();
        let (layer, group) = place(module).unwrap_or_else(|| panic!("{path}{module} has no layer"));
        let mut text = fs::read_to_string(&file).unwrap();
        text.truncate(text.find("#[cfg(test)]\nmod tests {").unwrap_or(text.len()));
        if relative == module || relative == format!("{module}/mod") {
            text = text.replace("use super::", &format!("use {path}"));
        }
        let is_misplaced = |name: &&str| place(name).is_some_and(|other| other.0 >= layer && other.1 != group);
        found.extend(names_after(&text, path).filter(is_misplaced).map(|name| format!("{relative} imports {name}")));
    }
    found
}

#[test]
fn no_module_imports_one_above_or_beside_it() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    assert_eq!(violations(&source, "crate::", CRATE), [""; 0]);
    assert_eq!(violations(&source.join("engine"), "crate::engine::", ENGINE), [""; 0]);
}

#[test]
fn the_check_notices_layers_in_the_wrong_order() {
    let engine = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/engine");
    let reversed: Vec<_> = ENGINE.iter().rev().copied().collect();
    let found = violations(&engine, "crate::engine::", &reversed);
    assert!(found.contains(&"scheduler imports dispatch".to_owned()), "{found:?}");
}
