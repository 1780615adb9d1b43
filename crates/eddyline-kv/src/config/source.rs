//! Reads settings from a command line and from redis.conf files.

use std::io;
use std::path::{Path, PathBuf};

use super::foreign::fixed_value;
use super::settings::{Setting, is_list};
use super::{Config, ConfigError, Refusal};
use crate::glob;
use crate::resp::split_words;

const MAX_INCLUDE_DEPTH: usize = 16;
const COMMAND_LINE: &str = "the command line";

/// One line of a file, or one flag with its values.
pub(super) struct Directive {
    pub(super) place: String,
    pub(super) name: String,
    pub(super) values: Vec<String>,
}

impl Config {
    /// Reads what redis-server takes after its own name: an optional file, then flags, which override it.
    ///
    /// The server touches no file of data unless these name `dir` or `dbfilename`, or switch `save` or `appendonly` on.
    ///
    /// # Errors
    ///
    /// If a file cannot be read, or a setting is unknown, malformed, or asks for something that the server lacks.
    pub fn from_args(args: impl IntoIterator<Item: AsRef<str>>) -> Result<Self, ConfigError> {
        Self::read(args, false)
    }

    /// Like [`from_args`](Self::from_args), for a program that takes the place of redis-server. As that does, the
    /// server then loads dump.rdb from its working directory and saves it there, unless the settings say otherwise.
    pub fn standalone(args: impl IntoIterator<Item: AsRef<str>>) -> Result<Self, ConfigError> {
        Self::read(args, true)
    }

    fn read(args: impl IntoIterator<Item: AsRef<str>>, is_standalone: bool) -> Result<Self, ConfigError> {
        let (args, mut directives) = (args.into_iter().collect::<Vec<_>>(), Vec::new());
        for flag in flags(&args)? {
            expand(flag, 0, &mut directives)?;
        }
        let file = args.first().map(|first| Path::new(first.as_ref())).filter(|first| first.is_file());
        Ok(Self {
            file: file.and_then(|file| std::path::absolute(file).ok()),
            ..Self::from_directives(&directives, is_standalone)?
        })
    }

    pub(super) fn from_directives(directives: &[Directive], is_standalone: bool) -> Result<Self, ConfigError> {
        let mut config = Self::with_defaults(is_standalone);
        for (index, directive) in directives.iter().enumerate().filter(|(_, directive)| directive.name != "user") {
            // `--databases 16` makes up for a line in the file that would be refused.
            let is_overridden = || directives[index + 1..].iter().any(|later| later.name == directive.name);
            if fixed_value(&directive.name).is_none() || !is_overridden() {
                directive.apply(&mut config)?;
            }
        }
        let names_file = directives.iter().any(|directive| matches!(&*directive.name, "dir" | "dbfilename"));
        config.persistence.uses_files |= names_file || config.persistence.keeps_data();
        config.resolve_paths();
        config.start_users(directives).map(|()| config)
    }
}

impl Directive {
    /// `None` for a blank line or a comment.
    pub(super) fn parse(place: String, line: &[u8]) -> Result<Option<Self>, ConfigError> {
        if line.trim_ascii_start().starts_with(b"#") {
            return Ok(None);
        }
        let error = |reason: &str| ConfigError { place: place.clone(), reason: reason.to_owned() };
        let words = split_words(line).map_err(|_| error("unbalanced quotes"))?;
        let words: Result<Vec<_>, _> = words.into_iter().map(String::from_utf8).collect();
        let mut words = words.map_err(|_| error("the text is not UTF-8"))?.into_iter();
        Ok(words.next().map(|name| Self { place, name: Config::canonical_name(&name), values: words.collect() }))
    }

    pub(super) fn apply(&self, config: &mut Config) -> Result<(), ConfigError> {
        if self.values.len() != 1 && Setting::named(&self.name).is_some() && !is_list(&self.name) {
            return Err(self.error(&format!("takes one value, but has {}", self.values.len())));
        }
        let mut value = self.values.join(" ");
        if self.name == "save" {
            // The lines of a file add up, and so do flags, but the first of either replaces what was there.
            let is_flag = self.place == COMMAND_LINE;
            if config.was_save_a_flag.replace(is_flag) == Some(is_flag) && !value.is_empty() {
                value = format!("{} {value}", config.get("save").unwrap_or_default());
            }
        }
        config.set(&self.name, &value).map_err(|refusal| match refusal {
            Refusal::Unknown => self.error("no such setting"),
            Refusal::Because(reason) => self.error(&reason),
        })
    }

    /// Names the setting and never its value, which may be a password.
    pub(super) fn error(&self, reason: &str) -> ConfigError {
        // Among a user's rules, `#` also starts the hash of a password.
        let is_hash =
            |value: &str| self.name == "user" && value.len() > 1 && value[1..].bytes().all(|it| it.is_ascii_hexdigit());
        let has_comment = self.values.iter().skip(1).any(|value| value.starts_with('#') && !is_hash(value));
        let reason = if has_comment { "a comment needs a line of its own" } else { reason };
        ConfigError { place: self.place.clone(), reason: format!("`{}`: {reason}", self.name.escape_debug()) }
    }
}

fn flags(args: impl IntoIterator<Item: AsRef<str>>) -> Result<Vec<Directive>, ConfigError> {
    let place = || COMMAND_LINE.to_owned();
    let mut flags: Vec<Directive> = Vec::new();
    for arg in args {
        let arg = arg.as_ref();
        // A flag's first value may start with dashes too, as a password might.
        let awaits_value = flags.last().is_some_and(|last| last.values.is_empty() && last.name != "save");
        match (arg.strip_prefix("--"), flags.last_mut()) {
            (Some(flag), _) if !awaits_value => match flag.split_once('=').filter(|(name, _)| !name.contains(' ')) {
                Some((name, value)) => {
                    flags.push(Directive {
                        place: place(),
                        name: Config::canonical_name(name),
                        values: vec![value.into()],
                    });
                }
                None => flags.extend(Directive::parse(place(), flag.as_bytes())?),
            },
            (_, Some(last)) => last.values.push(arg.to_owned()),
            (_, None) if arg.starts_with('-') => {
                let reason = "a setting is given by its whole name and two dashes, as in `--port 6380`".into();
                return Err(ConfigError { place: place(), reason });
            }
            (_, None) => flags.push(Directive { place: place(), name: "include".into(), values: vec![arg.into()] }),
        }
    }
    Ok(flags)
}

/// Appends the directive, or those of the files that it includes.
fn expand(directive: Directive, depth: usize, directives: &mut Vec<Directive>) -> Result<(), ConfigError> {
    if directive.name != "include" {
        directives.push(directive);
        return Ok(());
    }
    let error = |reason| ConfigError { place: directive.place.clone(), reason };
    let [path] = directive.values.as_slice() else { return Err(error("expected the name of one file".into())) };
    if depth > MAX_INCLUDE_DEPTH {
        return Err(error(format!("includes are nested over {MAX_INCLUDE_DEPTH} deep; does {path} include itself?")));
    }
    let unreadable = |path: &Path, cause| error(format!("cannot read {}: {cause}", path.display()));
    for file in files(Path::new(path)).map_err(|cause| unreadable(Path::new(path), cause))? {
        let text = std::fs::read(&file).map_err(|cause| unreadable(&file, cause))?;
        expand_lines(&file, &text, depth + 1, directives)?;
    }
    Ok(())
}

fn expand_lines(file: &Path, text: &[u8], depth: usize, directives: &mut Vec<Directive>) -> Result<(), ConfigError> {
    for (line, number) in lines(text).zip(1..) {
        if let Some(directive) = Directive::parse(format!("{}, line {number}", file.display()), line)? {
            expand(directive, depth, directives)?;
        }
    }
    Ok(())
}

/// The directives that `file` would give if it held `text`.
pub(super) fn expand_text(file: &Path, text: &[u8]) -> Result<Vec<Directive>, ConfigError> {
    let mut directives = Vec::new();
    expand_lines(file, text, 1, &mut directives).map(|()| directives)
}

/// The file, or if its name has wildcards, those that fit and are not hidden, in order.
fn files(path: &Path) -> io::Result<Vec<PathBuf>> {
    let pattern = path.file_name().unwrap_or_default().as_encoded_bytes();
    if path.exists() || !pattern.iter().any(|byte| b"*?[".contains(byte)) {
        return Ok(vec![path.into()]);
    }
    let mut files = Vec::new();
    for entry in std::fs::read_dir(path.with_file_name("."))? {
        let name = entry?.file_name();
        if glob::matches(pattern, name.as_encoded_bytes()) && !name.as_encoded_bytes().starts_with(b".") {
            files.push(path.with_file_name(name));
        }
    }
    files.sort();
    Ok(files)
}

pub(super) fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    text.split(|byte| *byte == b'\n').flat_map(|line| line.trim_ascii_end().split(|byte| *byte == b'\r'))
}
