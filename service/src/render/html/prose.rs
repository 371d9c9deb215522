//! Sentences with their code set as code.

use maud::{Markup, html};

/// A call, an identifier, a flag or a source line.
fn is_code(word: &str) -> bool {
    let letters = word.as_bytes();
    let joins = |pair: &[u8]| {
        pair[0].is_ascii_lowercase() && pair[1].is_ascii_uppercase()
            || pair[0].is_ascii_alphanumeric() && b"(<=".contains(&pair[1])
    };
    let is_dotted = |three: &[u8]| three[0].is_ascii_alphabetic() && three[1] == b'.' && three[2].is_ascii_alphabetic();
    let is_name = ["PyTorch", "CuPy", "NumPy", "KiB", "MiB", "GiB"].iter().any(|name| word.starts_with(name));
    let is_marked = word.starts_with("--") || word.contains('_') || word.contains("::");
    !is_name && (is_marked || letters.windows(2).any(joins) || letters.windows(3).any(is_dotted))
}

/// A word without the punctuation around it, and without a bracket that is not its own.
fn split_word(word: &str) -> [&str; 3] {
    let rest = word.trim_start_matches('(');
    let mut core = rest.trim_end_matches([' ', ',', ';', ':', '.']);
    while core.matches(')').count() > core.matches('(').count() && core.ends_with(')') {
        core = &core[..core.len() - 1];
    }
    [&word[..word.len() - rest.len()], core, &rest[core.len()..]]
}

/// Backticks mark code, and so does a word's look.
pub(super) fn prose(text: &str) -> Markup {
    html! {
        @for (at, part) in text.split('`').enumerate() {
            @if at % 2 == 1 { code { (part) } } @else {
                @for [before, core, after] in part.split_inclusive(' ').map(split_word) {
                    (before) @if is_code(core) { code { (core) } } @else { (core) } (after)
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn code_is_told_from_words() {
        let text =
            "PyTorch waits 2.5 ms (cudaFree and grid.sync()) at a.py:3, for 4 MiB; pass pin_memory=True or `a <b>`.";
        assert_eq!(
            super::prose(text).0.replace("<code>", "[").replace("</code>", "]"),
            "PyTorch waits 2.5 ms ([cudaFree] and [grid.sync()]) at [a.py:3], for 4 MiB; pass [pin_memory=True] or \
             [a &lt;b&gt;]."
        );
    }
}
