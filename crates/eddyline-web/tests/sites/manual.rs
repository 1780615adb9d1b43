//! Every site file in the manual passes the check.

use std::fs;

use toml::{Table, Value};

use crate::harness::Folder;

const PAGES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/programs");

/// Each text in `value`, with the keys that lead to it.
fn texts(value: &Value, keys: &str) -> Vec<(String, String)> {
    match value {
        Value::String(text) => vec![(keys.to_owned(), text.clone())],
        Value::Array(items) => items.iter().flat_map(|item| texts(item, keys)).collect(),
        Value::Table(table) => table.iter().flat_map(|(key, item)| texts(item, &format!("{keys}/{key}"))).collect(),
        _ => Vec::new(),
    }
}

/// Makes the files that `text` names. Returns the text with its absolute paths moved into the folder.
fn furnish(folder: &Folder, text: &str) -> String {
    folder.certify("made", &["example.org", "*.example.org"]);
    let made = |name| fs::read(folder.path(name)).unwrap();
    let mut moved = text.to_owned();
    for (keys, path) in texts(&Value::Table(text.parse::<Table>().unwrap()), "") {
        let inside = path.trim_start_matches('/');
        match keys.split('/').collect::<Vec<_>>()[..] {
            [.., "files"] => folder.write(&format!("{inside}/index.html"), ""),
            [.., "key"] => folder.write(inside, made("made.key")),
            _ if path.ends_with(".pem") => folder.write(inside, made("made.crt")),
            [.., "basic_auth"] | [.., "basic_auth", "file"] | [.., "error_pages", _] => folder.write(inside, ""),
            [_, "access_log"] | [_, "access_log", "path"] => folder.write(inside, ""),
            _ => continue,
        }
        moved = moved.replace(&format!("\"{path}\""), &format!("\"{inside}\""));
    }
    moved
}

#[test]
fn every_site_file_in_the_manual_is_valid() {
    let mut checked = 0;
    for page in fs::read_dir(PAGES).unwrap().map(|entry| entry.unwrap().path()) {
        let text = fs::read_to_string(&page).unwrap();
        let blocks = text.split("```toml\n").skip(1).filter_map(|rest| rest.split("```").next());
        for block in blocks.filter(|block| block.contains("[[site]]")) {
            let folder = Folder::new();
            folder.check(furnish(&folder, block)).unwrap_or_else(|error| panic!("{}: {error}", page.display()));
            checked += 1;
        }
    }
    assert!(checked >= 15, "only {checked} site files were found");
}
