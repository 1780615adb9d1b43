//! Showing and ordering file names, which may hold any bytes.

use std::fmt::Write;

/// A name as the content of an element. Whatever would be invisible or would rearrange its neighbours is spelt out and
/// highlighted, so that no name can pass for another.
pub(super) fn as_html(name: &[u8]) -> String {
    spell(name, "<mark>", "</mark>")
}

/// The same for where no markup is allowed, as in a title.
pub(super) fn as_text(name: &[u8]) -> String {
    spell(name, "[", "]")
}

/// A key that sorts names without regard to case, and numbers by their value: `file2` comes before `File10`.
pub(super) fn natural_order(name: &[u8]) -> Vec<u8> {
    let name = String::from_utf8_lossy(name).to_lowercase();
    let mut key = Vec::new();
    for run in name.as_bytes().chunk_by(|left, right| left.is_ascii_digit() && right.is_ascii_digit()) {
        if run[0].is_ascii_digit() {
            let zeros = run.iter().take_while(|&&digit| digit == b'0').count();
            // A number with more digits is the larger. The `0` keeps its place among the other characters.
            key.extend([b'0', u8::try_from(run.len() - zeros).unwrap_or(u8::MAX)]);
            key.extend(&run[zeros..]);
        } else {
            key.extend(run);
        }
    }
    key
}

fn spell(name: &[u8], opening: &str, closing: &str) -> String {
    let mut spelt = String::with_capacity(name.len());
    for chunk in name.utf8_chunks() {
        let text = chunk.valid();
        for (at, character) in text.char_indices() {
            let is_between_words = || {
                let neighbours = [text[..at].chars().next_back(), text[at + character.len_utf8()..].chars().next()];
                neighbours.iter().all(|neighbour| neighbour.is_some_and(|neighbour| !neighbour.is_whitespace()))
            };
            _ = match character {
                '&' => spelt.write_str("&amp;"),
                '<' => spelt.write_str("&lt;"),
                '>' => spelt.write_str("&gt;"),
                _ if is_invisible(character) => write!(spelt, "{opening}U+{:04X}{closing}", u32::from(character)),
                _ if character.is_whitespace() && !is_between_words() => write!(spelt, "{opening}␣{closing}"),
                _ => spelt.write_char(character),
            };
        }
        for byte in chunk.invalid() {
            _ = write!(spelt, "{opening}\\x{byte:02X}{closing}");
        }
    }
    spelt
}

/// The joiners U+200C and U+200D do not count, since Persian, Indic scripts and emoji need them.
fn is_invisible(character: char) -> bool {
    let sets_direction =
        matches!(character, '\u{61C}' | '\u{200E}' | '\u{200F}' | '\u{202A}'..='\u{202E}' | '\u{2066}'..='\u{2069}');
    let has_no_width =
        matches!(character, '\u{AD}' | '\u{34F}' | '\u{180E}' | '\u{200B}' | '\u{2060}'..='\u{2064}' | '\u{FEFF}');
    let is_blank = matches!(character, '\u{115F}' | '\u{1160}' | '\u{2800}' | '\u{3164}' | '\u{FFA0}');
    let breaks_line = matches!(character, '\u{2028}' | '\u{2029}');
    character.is_control() || sets_direction || has_no_width || is_blank || breaks_line
}
