//! The profiler writes names and numbers as they are, so a sound trace can be invalid JSON. This mends it in place.

/// `text` begins outside a string. Valid JSON stays as it is.
pub(super) fn mend(text: &mut [u8]) {
    let mut at = 0;
    while let Some(rest) = text.get_mut(at..).filter(|rest| !rest.is_empty()) {
        let length = match rest[0] {
            b'"' => string(&mut rest[1..]).map(|length| length + 2),
            b'-' | b'a'..=b'z' | b'A'..=b'Z' => word(rest),
            _ => Some(1),
        };
        let Some(length) = length else { break };
        at += length;
    }
}

/// A number that is not finite becomes a value that reads as no number.
fn word(text: &mut [u8]) -> Option<usize> {
    let length = 1 + text[1..].iter().position(|byte| !byte.is_ascii_alphabetic())?;
    let word = &mut text[..length];
    let unsigned = word.strip_prefix(b"-").unwrap_or(word);
    if ["inf", "infinity", "nan"].iter().any(|name| unsigned.eq_ignore_ascii_case(name.as_bytes())) {
        word.fill(b' ');
        word[..2].copy_from_slice(b"[]");
    }
    Some(length)
}

/// Returns the length up to its closing quotation mark. One bad escape shows that all its backslashes are a path's.
fn string(text: &mut [u8]) -> Option<usize> {
    let (mut at, mut is_raw) = (0, false);
    loop {
        match &text[at..] {
            [] | [b'\\'] => return None,
            [b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => at += 1,
            [b'\\', b'u', digits @ ..] if digits.iter().take(4).all(u8::is_ascii_hexdigit) => {}
            [b'\\', ..] => is_raw = true,
            [b'"', after @ ..] if after.trim_ascii_start().first().is_none_or(|next| b",:}]".contains(next)) => break,
            [b'"', ..] => text[at] = b'\'',
            [0..b' ', ..] => text[at] = b' ',
            _ => {}
        }
        at += 1;
    }
    for byte in text[..at].iter_mut().filter(|_| is_raw) {
        *byte = match *byte {
            b'\\' => b'/',
            b'"' => b'\'',
            other => other,
        };
    }
    Some(at)
}

#[cfg(test)]
mod tests {
    fn mended(text: &str) -> String {
        let mut bytes = text.as_bytes().to_vec();
        super::mend(&mut bytes);
        String::from_utf8(bytes).unwrap()
    }

    #[test]
    fn valid_json_stays() {
        let valid = r#"{"a\"b": [-1e5, null, true], "inf": "C:\\new\t\u00e9 é" }"#;
        assert_eq!(mended(valid), valid);
    }

    #[test]
    fn what_the_profiler_does_not_escape_is_mended() {
        assert_eq!(mended("[inf, -Infinity, NaN]"), "[[] , []       , [] ]");
        assert_eq!(mended(r#"["C:\users\train.py", "say "a" b"]"#), r#"["C:/users/train.py", "say 'a' b"]"#);
        assert_eq!(mended("[\"a\tb\"]"), "[\"a b\"]");
    }
}
