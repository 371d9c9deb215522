//! Text from a trace, made safe to show.

const MAX_NAME_CHARS: usize = 4000;

fn is_unsafe(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
}

/// A name as it is safe to show anywhere: of bounded length, without control or text-direction characters.
pub fn printable(text: &str) -> String {
    text.chars().take(MAX_NAME_CHARS).map(|c| if is_unsafe(c) { ' ' } else { c }).collect()
}

pub(crate) fn make_printable(text: &mut String) {
    if text.len() > MAX_NAME_CHARS || text.contains(is_unsafe) {
        *text = printable(text);
    }
}
