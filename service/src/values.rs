//! Quantities as users type them.

use clap::builder::PossibleValuesParser;
use unstall_analysis::Selection;

/// A number and a unit. `units` go with their factors.
fn quantity(text: &str, units: &[(&str, f64)], example: &str) -> Result<f64, String> {
    let text = text.trim();
    let (number, unit) = text.split_at(text.trim_end_matches(|c: char| c.is_alphabetic() || c == '%').len());
    let factor = units.iter().find(|(name, _)| name.eq_ignore_ascii_case(unit)).map(|(_, factor)| factor);
    let value = number.trim().parse::<f64>().ok().filter(|value| value.is_finite() && *value >= 0.0);
    let zero = value.filter(|&value| value == 0.0 && unit.is_empty());
    value
        .zip(factor)
        .map(|(value, factor)| value * factor)
        .or(zero)
        .ok_or_else(|| format!("expected a number with a unit, such as {example}"))
}

/// In nanoseconds.
pub fn duration(text: &str) -> Result<i64, String> {
    let units = [
        ("ns", 1.0),
        ("us", 1e3),
        ("µs", 1e3),
        ("μs", 1e3),
        ("ms", 1e6),
        ("s", 1e9),
        ("sec", 1e9),
        ("m", 6e10),
        ("min", 6e10),
        ("h", 3.6e12),
    ];
    quantity(text, &units, "200ms or 1.5s").map(|ns| ns.round().min(1e18) as i64)
}

/// In bytes. A bare letter is a power of two, as in Slurm.
pub fn size(text: &str) -> Result<u64, String> {
    let mut units = vec![(String::new(), 1.0), ("B".to_owned(), 1.0)];
    for (power, letter) in (1..).zip(["K", "M", "G", "T"]) {
        units.extend([
            (format!("{letter}B"), 1000f64.powi(power)),
            (format!("{letter}iB"), 1024f64.powi(power)),
            (letter.to_owned(), 1024f64.powi(power)),
        ]);
    }
    let units: Vec<(&str, f64)> = units.iter().map(|(name, factor)| (name.as_str(), *factor)).collect();
    quantity(text, &units, "500MB or 8GiB").map(|bytes| bytes as u64)
}

/// As a share of 1.
pub fn percentage(text: &str) -> Result<f64, String> {
    quantity(text, &[("%", 0.01)], "10%")
}

/// `10..20`, `10..`, `..20`, or one step alone.
pub fn steps(text: &str) -> Result<Selection, &'static str> {
    const EXPECTED: &str = "expected step numbers, such as 10..20, 10.. or 12";
    let number = |text: &str| Some(text.trim()).filter(|text| !text.is_empty()).map(str::parse::<usize>).transpose();
    let (from, to) = match text.split_once("..") {
        Some((from, to)) => (number(from), number(to)),
        None => (number(text), number(text).map(|step| step.map(|step| step.saturating_add(1)))),
    };
    match (from, to) {
        (Ok(Some(from)), Ok(Some(to))) if from >= to => {
            Err("the second number must be above the first, as it is not included")
        }
        (Ok(from), Ok(to)) => Ok(Selection::Steps { from, to }),
        _ => Err(EXPECTED),
    }
}

pub fn rule() -> PossibleValuesParser {
    PossibleValuesParser::new(unstall_analysis::rules().iter().map(|rule| rule.id))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_need_a_unit_where_it_is_not_obvious() {
        assert_eq!(
            ["1.5s", "200 ms", "3µs", "2m", "0"].map(|text| duration(text).unwrap()),
            [1_500_000_000, 200_000_000, 3000, 120_000_000_000, 0]
        );
        assert_eq!(
            ["2GB", "1gib", "4M", "100"].map(|text| size(text).unwrap()),
            [2_000_000_000, 1 << 30, 4 << 20, 100]
        );
        assert_eq!(percentage("12.5 %"), Ok(0.125));
        assert!(["200", "-1s", "1,5s", "infs", "s"].iter().all(|text| duration(text).is_err()));
        assert!(percentage("0.1").is_err());
    }
}
