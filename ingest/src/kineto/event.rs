//! One event, with the fields that unstall uses.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::value::RawValue;

/// A value that is a number in some versions and text in others, or is missing.
#[derive(Clone, Copy, Default, Deserialize)]
pub(super) struct Loose<'a>(#[serde(borrow)] Option<&'a RawValue>);

impl<'a> Loose<'a> {
    fn digits(self) -> Option<&'a str> {
        Some(self.0?.get().trim_matches('"'))
    }

    pub(super) fn int(self) -> Option<i64> {
        self.digits()?.parse().ok()
    }

    /// An id. Its low bits tell it from the others in a trace.
    pub(super) fn id(self) -> u32 {
        self.int().unwrap_or(0) as u32
    }

    pub(super) fn text(self) -> Option<String> {
        serde_json::from_str(self.0?.get()).ok()
    }

    /// The product of a grid's or a block's sides.
    pub(super) fn volume(self) -> Option<u64> {
        Some(serde_json::from_str::<[u64; 3]>(self.0?.get()).ok()?.into_iter().fold(1, u64::saturating_mul))
    }

    /// From microseconds. A timestamp has more digits than an `f64` holds, so its two parts are read apart.
    pub(super) fn nanoseconds(self) -> Option<i64> {
        let digits = self.digits()?;
        if digits.contains(['e', 'E', '-']) {
            return Some((digits.parse::<f64>().ok()? * 1e3).round() as i64);
        }
        let (whole, fraction) = digits.find('.').map_or((digits, "0"), |point| digits.split_at(point));
        let fraction = (fraction.parse::<f64>().ok()? * 1e3).round() as i64;
        whole.parse::<i64>().ok()?.checked_mul(1000)?.checked_add(fraction)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub(super) struct Event<'a> {
    #[serde(borrow)]
    pub ph: Cow<'a, str>,
    #[serde(borrow)]
    pub cat: Cow<'a, str>,
    #[serde(borrow)]
    pub name: Cow<'a, str>,
    pub pid: Loose<'a>,
    pub tid: Loose<'a>,
    pub ts: Loose<'a>,
    pub dur: Loose<'a>,
    pub args: Args<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub(super) struct Args<'a> {
    pub correlation: Loose<'a>,
    /// Of an operator, and of the work that it issued.
    #[serde(rename = "External id")]
    pub operator: Loose<'a>,
    pub device: Loose<'a>,
    pub stream: Loose<'a>,
    pub bytes: Loose<'a>,
    /// Only Cuspy writes these three.
    #[serde(rename = "copy kind")]
    pub copy_kind: Loose<'a>,
    #[serde(rename = "src kind")]
    pub source_kind: Loose<'a>,
    #[serde(rename = "dst kind")]
    pub destination_kind: Loose<'a>,
    pub grid: Loose<'a>,
    pub block: Loose<'a>,
    #[serde(rename = "registers per thread")]
    pub registers: Loose<'a>,
    #[serde(rename = "shared memory")]
    pub shared_bytes: Loose<'a>,
    /// CUPTI's number for a call.
    pub cbid: Loose<'a>,
    pub wait_on_stream: Loose<'a>,
    #[serde(rename = "wait_on_cuda_event_record_corr_id")]
    pub record: Loose<'a>,
    #[serde(rename = "wait_on_cuda_event_id")]
    pub event: Loose<'a>,
    /// Autograd gives an operator and its backward pass the same one.
    #[serde(rename = "Sequence number")]
    pub sequence: Loose<'a>,
    #[serde(rename = "Call stack")]
    pub call_stack: Loose<'a>,
    pub name: Loose<'a>,
    #[serde(rename = "Collective name")]
    pub collective: Loose<'a>,
    #[serde(rename = "Process Group Name")]
    pub group: Loose<'a>,
    #[serde(rename = "In msg nelems")]
    pub elements: Loose<'a>,
    pub dtype: Loose<'a>,
    #[serde(rename = "Src Rank")]
    pub source: Loose<'a>,
    #[serde(rename = "Dst Rank")]
    pub destination: Loose<'a>,
}

#[cfg(test)]
mod tests {
    use super::Loose;

    #[test]
    fn timestamps_keep_their_nanoseconds() {
        let read = |text| serde_json::from_str::<Loose>(text).unwrap().nanoseconds();
        assert_eq!(read("1712867402348289.001"), Some(1_712_867_402_348_289_001));
        assert_eq!(["0.5", "\"12\"", "1e-3", "-1.5"].map(read), [500, 12_000, 1, -1500].map(Some));
        assert_eq!(["null", "\"soon\"", "99999999999999999"].map(read), [None; 3]);
    }
}
