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

/// With `~` for each home folder, which is named after its user: `/home/NAME`, `/Users/NAME` and all before them.
pub fn without_home(text: &str) -> String {
    let ends_path = |c: char| c.is_whitespace() || "\"'`()[]<>=,;".contains(c);
    let (mut done, mut rest) = (String::new(), text);
    let next = |rest: &str| {
        let found = ["/home/", "/Users/", "\\Users\\"].iter().filter_map(|home| Some((rest.find(home)?, home.len())));
        found.min()
    };
    while let Some((at, length)) = next(rest) {
        done += rest[..at].trim_end_matches(|c| !ends_path(c));
        done.push('~');
        rest = rest[at + length..].trim_start_matches(|c| !ends_path(c) && c != '/' && c != '\\');
    }
    done + rest
}

/// A source file as a report names it: within its package if it is an installed one's, and otherwise without the
/// folders of a whole path, which can hold its user's name.
pub fn shown_path(path: &str) -> &str {
    let is_whole = path.starts_with(['/', '.', '~']) || path.contains(':');
    let installed = path.rsplit_once("-packages").and_then(|(_, inner)| inner.strip_prefix(['/', '\\']));
    installed.or_else(|| path.rsplit(['/', '\\']).next().filter(|_| is_whole)).unwrap_or(path)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_home_folder_goes_wherever_it_stands() {
        let text = r#"load("/nfs/home/ada/data.bin") at /Users/ada, C:\Users\ada\x and /opt/home"#;
        assert_eq!(super::without_home(text), r#"load("~/data.bin") at ~, ~\x and /opt/home"#);
    }
}
