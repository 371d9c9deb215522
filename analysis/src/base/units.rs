//! Numbers as people read them.

pub(crate) const US: i64 = 1_000;
pub(crate) const MS: i64 = 1_000_000;

/// A duration with two or three significant digits: `82 ms`, `1.50 s`.
pub fn time(ns: i64) -> String {
    let (value, unit) = match ns.unsigned_abs() {
        0 => return "0 ms".to_owned(),
        1..1_000 => return format!("{ns} ns"),
        1_000..999_500 => (ns as f64 / 1e3, "µs"),
        999_500..999_500_000 => (ns as f64 / 1e6, "ms"),
        _ => return format!("{:.*} s", if ns.unsigned_abs() < 100_000_000_000 { 2 } else { 0 }, ns as f64 / 1e9),
    };
    format!("{value:.*} {unit}", usize::from(value.abs() < 9.95))
}

/// A share as a percentage. One that is nearly nothing or nearly all is not rounded to it.
pub fn percent(share: f64) -> String {
    match 100.0 * share {
        p if p.is_nan() || p == 0.0 => "0%".to_owned(),
        p if p > 0.0 && p < 0.1 => "<0.1%".to_owned(),
        p if p > 99.9 && p < 100.0 => ">99.9%".to_owned(),
        p if p.abs() < 9.95 || p > 99.0 && p < 100.0 => format!("{p:.1}%"),
        p => format!("{p:.0}%"),
    }
}

/// `part / whole`, and 0 of nothing.
pub fn share(part: i64, whole: i64) -> f64 {
    if whole == 0 { 0.0 } else { part as f64 / whole as f64 }
}

pub fn bytes(count: u64) -> String {
    match count {
        0..1024 => format!("{count} B"),
        1024..0x10_0000 => format!("{:.0} KiB", count as f64 / 1024.0),
        0x10_0000..0x4000_0000 => format!("{:.1} MiB", count as f64 / 1048576.0),
        _ => format!("{:.1} GiB", count as f64 / 1073741824.0),
    }
}

/// `12,345`.
pub fn number(count: u64) -> String {
    if count < 1000 { count.to_string() } else { format!("{},{:03}", number(count / 1000), count % 1000) }
}

/// `1 call`, `3,000 calls`, `2 launches`, `2 copies`.
pub fn counted(count: usize, noun: &str) -> String {
    let plural = match noun {
        _ if count == 1 => noun.to_owned(),
        _ if noun.ends_with("ch") || noun.ends_with(['s', 'x']) => format!("{noun}es"),
        _ => noun.strip_suffix('y').map_or_else(|| format!("{noun}s"), |stem| format!("{stem}ies")),
    };
    format!("{} {plural}", number(count as u64))
}

/// `a, b and c`; past four items, the rest are counted.
pub fn list(items: &[String]) -> String {
    match items {
        [] => String::new(),
        [one] => one.clone(),
        [most @ .., last] if items.len() <= 4 => format!("{} and {last}", most.join(", ")),
        _ => format!("{} and {} more", items[..3].join(", "), items.len() - 3),
    }
}

/// At most `limit` characters, with an ellipsis where the rest was.
pub fn clip(text: &str, limit: usize) -> String {
    match text.char_indices().nth(limit) {
        None => text.to_owned(),
        Some(_) => text.chars().take(limit.saturating_sub(1)).chain(['…']).collect(),
    }
}

/// A C++ name of at most `limit` characters. What is inside its brackets goes first, then its namespaces.
pub fn shorten(name: &str, limit: usize) -> String {
    let mut name = name.strip_prefix("void ").unwrap_or(name).to_owned();
    if name.contains(':') {
        name = name.replace("(anonymous namespace)::", "").replace("<unnamed>::", "");
    }
    if name.chars().count() <= limit {
        return name;
    }
    let (mut bare, mut depth) = (String::new(), 0u32);
    for c in name.chars() {
        depth = if matches!(c, '>' | ')') { depth.saturating_sub(1) } else { depth };
        if depth == 0 {
            bare.push(c);
            bare.extend(matches!(c, '<' | '(').then_some('…'));
        }
        depth += u32::from(matches!(c, '<' | '('));
    }
    let mut rest = bare.as_str();
    while let Some((_, inner)) = rest.split_once("::").filter(|_| rest.chars().count() > limit) {
        rest = inner;
    }
    clip(rest, limit)
}

/// Whether `shown` is `name` as [`clip`] or [`shorten`] print it, with an ellipsis for each part that they leave out.
pub(crate) fn is_shortened(shown: &str, name: &str) -> bool {
    let plain = shorten(name, usize::MAX);
    let rest = shown.split('…').try_fold(plain.as_str(), |rest, piece| Some(rest.split_once(piece)?.1));
    shown.contains('…') && shown.chars().any(char::is_alphanumeric) && rest.is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_read_well() {
        assert_eq!(
            [time(82_000_000), time(1_500_000_000), time(2_340), time(999_700)],
            ["82 ms", "1.50 s", "2.3 µs", "1.0 ms"]
        );
        assert_eq!(
            [percent(0.551), percent(0.0002), percent(0.9995), percent(1.0)],
            ["55%", "<0.1%", ">99.9%", "100%"]
        );
        assert_eq!(
            [counted(3000, "launch"), counted(1, "copy"), counted(2, "copy")],
            ["3,000 launches", "1 copy", "2 copies"]
        );
    }

    #[test]
    fn long_names_keep_their_own_word() {
        let name = "void at::native::reduce_kernel<512, at::native::ReduceOp<float, long>>(T2, char*)";
        assert_eq!(shorten(name, 40), "at::native::reduce_kernel<…>(…)");
        assert_eq!(shorten(name, 20), "reduce_kernel<…>(…)");
    }
}
