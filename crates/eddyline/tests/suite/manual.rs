//! The manual's links. Its snippets are doctests.

use std::fs;
use std::path::{Path, PathBuf};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

fn pages_in(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|extension| extension == "md"))
}

/// The pages of the manual, which lie in the folders of `docs`.
fn manual() -> impl Iterator<Item = PathBuf> {
    let folders = fs::read_dir(Path::new(ROOT).join("docs")).unwrap();
    folders.flat_map(|folder| pages_in(&folder.unwrap().path()))
}

/// A page without its blocks of code.
fn prose(page: &Path) -> String {
    fs::read_to_string(page).unwrap().split("```").step_by(2).collect()
}

fn link_targets(prose: &str) -> impl Iterator<Item = &str> {
    prose.split("](").skip(1).filter_map(|rest| rest.split(')').next())
}

fn has_heading(page: &Path, anchor: &str) -> bool {
    let anchor_of = |heading: &str| {
        heading.replace(|it: char| !it.is_alphanumeric() && !" -_".contains(it), "").trim().replace(' ', "-")
    };
    prose(page).to_lowercase().lines().any(|line| line.starts_with('#') && anchor_of(line) == anchor)
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let (root, mut broken) = (Path::new(ROOT), Vec::new());
    for page in pages_in(root).chain(manual()) {
        for target in link_targets(&prose(&page)).filter(|target| !target.contains("://")) {
            let (file, anchor) = target.split_once('#').unwrap_or((target, ""));
            let file = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            if !file.exists() || !(anchor.is_empty() || has_heading(&file, anchor)) {
                broken.push(format!("{}: {target}", page.strip_prefix(root).unwrap().display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn the_readme_lists_every_page() {
    let readme = prose(&Path::new(ROOT).join("README.md"));
    for page in manual() {
        let name = page.strip_prefix(ROOT).unwrap();
        assert!(link_targets(&readme).any(|target| Path::new(target) == name), "{name:?} is missing");
    }
}
