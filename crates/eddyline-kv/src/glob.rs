//! The patterns of `KEYS`, `SCAN` and `PSUBSCRIBE`: `*`, `?`, `[a-z]`, `[^a]` and `\` to escape.

/// Whether all of `text` fits `pattern`. Only the last `*` is ever retried, so no pattern takes exponential time.
pub(crate) fn matches(mut pattern: &[u8], mut text: &[u8]) -> bool {
    let mut last_star = None;
    loop {
        match (pattern, text) {
            ([b'*'], _) | ([], []) => return true,
            ([b'*', rest @ ..], _) => (pattern, last_star) = (rest, Some((rest, text))),
            (_, [byte, after @ ..]) if let Some(rest) = match_byte(pattern, *byte) => (pattern, text) = (rest, after),
            _ => {
                let Some((rest, [_, after @ ..])) = last_star else { return false };
                (pattern, text, last_star) = (rest, after, Some((rest, after)));
            }
        }
    }
}

/// The rest of the pattern, if its first item fits `byte`.
fn match_byte(pattern: &[u8], byte: u8) -> Option<&[u8]> {
    match pattern {
        [b'?', rest @ ..] => Some(rest),
        [b'[', b'^', class @ ..] => match_class(class, byte, false),
        [b'[', class @ ..] => match_class(class, byte, true),
        [b'\\', literal, rest @ ..] | [literal, rest @ ..] => (*literal == byte).then_some(rest),
        [] => None,
    }
}

/// As in Redis, a class that is never closed runs to the end, and a range may be written either way round.
fn match_class(mut class: &[u8], byte: u8, wanted: bool) -> Option<&[u8]> {
    let mut found = false;
    loop {
        let (from, to, rest) = match class {
            [b'\\', literal, rest @ ..] => (literal, literal, rest),
            [b']', rest @ ..] | rest @ [] => return (found == wanted).then_some(rest),
            [from, b'-', to, rest @ ..] => (from, to, rest),
            [literal, rest @ ..] => (literal, literal, rest),
        };
        found |= (from.min(to)..=from.max(to)).contains(&&byte);
        class = rest;
    }
}

#[cfg(test)]
mod tests {
    use super::matches;

    #[test]
    fn patterns_fit_what_they_fit_in_redis() {
        let fitting = [("h?llo", "hallo"), ("*l*o", "hello"), ("a**", "a"), ("[z-a]", "m"), ("\\*", "*"), ("[ab", "b")];
        let others = [("h?llo", "hllo"), ("*l", "lo"), ("[^e]", "e"), ("\\*", "a"), ("[]", "]"), ("", "a"), ("?", "")];
        for (cases, expected) in [(&fitting[..], true), (&others[..], false)] {
            for (pattern, text) in cases {
                assert_eq!(matches(pattern.as_bytes(), text.as_bytes()), expected, "{pattern} on {text}");
            }
        }
    }

    #[test]
    fn many_stars_do_not_take_exponential_time() {
        assert!(!matches(format!("{}b", "a*".repeat(50)).as_bytes(), &[b'a'; 1000]));
    }
}
