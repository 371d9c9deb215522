use polars::prelude::{PolarsResult, Series, col, lit};

use crate::account::Claim;
use crate::base::{Id, OpId, SMALLEST_PRODUCT, WORTH_A_SETTING, grouped, ids_in, list, percent, share};
use crate::diagnosis::{Diagnosis, KERNELS, Method, Rule, Standing, View, Way, Words, Worth};
use crate::libraries::{KernelKind, PYTORCH};
use crate::replay::{Edit, Trim};
use crate::report::{Confidence, Role};
use crate::timeline::Timeline;

pub(super) const RULE: Rule = Rule {
    id: "slow-kernels",
    family: KERNELS,
    summary: "The GPU is busy with work that a well-known setting does faster.",
    explanation: "unstall knows the libraries' kernels by name: float32 products that use no tensor cores, attention \
                  as separate products and a softmax, an optimizer that takes several passes over its tensors, and \
                  conversions between image layouts. XLA's names do not show attention. \
                  It warns where one setting should save a fifth of the time, and \
                  puts the rest into one note. The saving is a range, from the speed-ups in \
                  [accuracy.md](accuracy.md). It is an estimate, and can cost precision, so it is not part of the \
                  combined saving.",
    fix: "Turn the setting on, and compare the results.",
    ignore_when: "The results need all of float32's precision.",
    role: Role::Slowdown,
    methods: &[Method::Rows(find)],
};

/// Attention has no more than so many small kernels between its softmax and each product.
const REACH: usize = 6;

struct Setting {
    case: &'static str,
    kernels: &'static str,
    /// How many times as fast they become, at least and at most.
    factors: [f64; 2],
    precision: &'static str,
}

const TF32: Setting = Setting {
    case: "tf32",
    kernels: "float32 matrix products without tensor cores",
    factors: [2.5, 6.0],
    precision: "the products' inputs may be rounded to 10 bits of mantissa, from 23; sums stay float32",
};
const HALF: Setting = Setting {
    case: "half",
    factors: [1.8, 4.0],
    precision: "the model works in 16 bits, which have 2 or 3 decimal digits",
    ..TF32
};
/// Where TF32 is fast, half precision is twice as fast again.
const HALF_OVER_TF32: f64 = 2.0;
const ATTENTION: Setting = Setting {
    case: "attention",
    kernels: "attention as separate products and a softmax",
    factors: [2.5, 8.0],
    precision: "nothing reads the attention weights; the results differ only by rounding",
};
const OPTIMIZER: Setting = Setting {
    case: "optimizer",
    kernels: "the optimizer's separate passes over its tensors",
    factors: [1.8, 2.8],
    precision: "the results may differ by rounding",
};
const LAYOUT: Setting = Setting {
    case: "layout",
    kernels: "conversions between NCHW and NHWC",
    factors: [3.0, 100.0],
    precision: "the results may differ by rounding",
};

/// Each softmax that lies between two products, with them and all between.
fn attention(timeline: &Timeline, ops: &[OpId], kind: &impl Fn(OpId) -> KernelKind) -> Vec<OpId> {
    let is_product = |op: OpId| matches!(kind(op), KernelKind::Product | KernelKind::PlainProduct);
    let reach = |side: &mut dyn Iterator<Item = &OpId>| {
        let (at, &op) = side
            .take(REACH)
            .enumerate()
            .find(|&(_, &op)| kind(op) != KernelKind::Elementwise && timeline.computes(op))?;
        is_product(op).then_some(at + 1)
    };
    // The backward pass has two products on each side.
    let around = |at: usize| {
        let (from, to) = (at - reach(&mut ops[..at].iter().rev())?, at + reach(&mut ops[at + 1..].iter())?);
        let is_backward = timeline.shape(ops[at]).full_name.contains("ackward");
        let more = |side: &mut dyn Iterator<Item = &OpId>| reach(side).filter(|_| is_backward).unwrap_or(0);
        Some(&ops[from - more(&mut ops[..from].iter().rev())..=to + more(&mut ops[to + 1..].iter())])
    };
    crate::base::distinct(
        (0..ops.len()).filter(|&at| kind(ops[at]) == KernelKind::Softmax).filter_map(around).flatten().copied(),
    )
}

fn find(view: &View) -> PolarsResult<Vec<Diagnosis>> {
    let (timeline, kinds) = (view.timeline, view.timeline.shapes.map(KernelKind::of));
    let kind = |op: OpId| kinds[timeline.ops[op].shape];
    let of = |wanted: KernelKind, least: i64| match kinds.contains(&wanted) {
        true => {
            let is_wanted =
                lit(Series::from_iter(kinds.iter().map(|&kind| kind == wanted))).gather(col("shape"), false);
            ids_in::<OpId>(view.frames.work.clone().filter(is_wanted.and(col("duration").gt_eq(lit(least)))), "op")
        }
        false => Ok(Vec::new()),
    };
    let (products, mut passes) = (of(KernelKind::PlainProduct, SMALLEST_PRODUCT)?, of(KernelKind::Foreach, 0)?);
    // Only the optimizers with a root in their update have a fused form that saves passes.
    passes.retain(|_| {
        timeline.shapes.iter().any(|shape| shape.full_name.contains("multi_tensor") && shape.full_name.contains("Sqrt"))
    });
    let streams = grouped(
        timeline.ops_in(view.window.span).take(if kinds.contains(&KernelKind::Softmax) { usize::MAX } else { 0 }),
        |&op| timeline.ops[op].stream.index(),
    );
    let attention = crate::base::distinct(streams.iter().flat_map(|ops| attention(timeline, ops, &kind)));
    // Of the GPUs from Ampere on, those with 48 warps an SM multiply hardly faster in TF32 than in float32.
    let device = products.first().map(|&op| timeline.device(op));
    let precision = device.and_then(|device| match (device.compute_major, device.warps_per_sm) {
        (8.., 64) => Some((&TF32, products)),
        (7.., _) => Some((&HALF, products)),
        _ => None,
    });
    let all = precision.into_iter().chain([
        (&ATTENTION, attention),
        (&OPTIMIZER, passes),
        (&LAYOUT, of(KernelKind::Layout, 0)?),
    ]);
    let part = |ops: &[OpId]| {
        share(view.account.mean(ops.iter().map(|&op| timeline.duration(op)).sum()), view.window.length()).min(1.0)
    };
    let (large, small): (Vec<_>, Vec<_>) =
        all.partition(|(setting, ops)| part(ops) * (1.0 - 1.0 / setting.factors[1]) >= WORTH_A_SETTING);
    let chains = if timeline.framework == PYTORCH { of(KernelKind::Elementwise, 0)? } else { Vec::new() };
    let rest = small.into_iter().map(|(setting, ops)| (setting.kernels, ops)).chain([("elementwise kernels", chains)]);
    let rest: Vec<(&str, Vec<OpId>)> = rest.filter(|(_, ops)| part(ops) >= WORTH_A_SETTING / 2.0).collect();
    let note = rest
        .iter()
        .max_by_key(|(_, ops)| ops.len())
        .filter(|_| rest.iter().map(|(_, ops)| part(ops)).sum::<f64>() >= 1.5 * WORTH_A_SETTING)
        .map(|(_, ops)| {
            let parts: Vec<String> =
                rest.iter().map(|(kernels, ops)| format!("{kernels} ({})", percent(part(ops)))).collect();
            let found = Diagnosis::of_work(
                view,
                ops.clone(),
                Words::titled(format!("fusing or a setting may speed up {}", list(&parts))),
            );
            Diagnosis { claim: Claim::default(), ..found }
        });
    Ok(large.into_iter().map(|(setting, ops)| diagnose(view, setting, part(&ops), ops)).chain(note).collect())
}

fn diagnose(view: &View, setting: &Setting, part: f64, ops: Vec<OpId>) -> Diagnosis {
    let timeline = view.timeline;
    let faster = |factor: f64| {
        let trim = |&op: &OpId| {
            Some(Trim {
                work: (timeline.duration(op) as f64 * (1.0 - 1.0 / factor)) as i64,
                ..Trim::of(timeline.ops[op].call?)
            })
        };
        vec![Edit::Trim(ops.iter().filter_map(trim).collect())]
    };
    let [least, most] = setting.factors;
    let words = Words::titled(format!("{} of the time goes into {}", percent(part), setting.kernels))
        .because(format!("the kernels are {}", timeline.op_names(ops.iter().copied())))
        .because(if most < 100.0 {
            format!("the setting makes such kernels {least} to {most} times as fast")
        } else {
            "the setting removes most of them".to_owned()
        })
        .case(setting.case)
        .assuming(setting.precision)
        .assuming_if(setting.case == TF32.case, "for half precision, 2 or 3 decimal digits are enough");
    let half = Way { case: HALF.case, edits: faster(HALF_OVER_TF32 * most), at_most: i64::MAX };
    let worth = Worth::range((part * view.window.length() as f64) as i64, faster(least), faster(most));
    Diagnosis {
        worth,
        ways: Vec::from_iter((setting.case == TF32.case).then_some(half)),
        standing: Standing::Estimate,
        confidence: Confidence::Medium,
        ..Diagnosis::of_work(view, ops, words)
    }
}

#[cfg(test)]
mod tests {
    use crate::testing::{check, rounds};

    /// Six times as fast, 8,000 become 1,333.
    #[test]
    fn most_of_the_time_goes_into_plain_products() {
        let program = || rounds(10, |t, _| t.launch("ampere_sgemm_128x64_nn", 8000).launch("rest", 2000));
        check!(program(), @"
        slow, 100 ms
        warning[slow-kernels] ×10, saves 67 ms
        ");
        let report = program().report();
        assert_eq!((report.combined_saving_ns, report.findings[0].alternatives[0].saving_ns / 1_000_000), (0, 73));
    }

    #[test]
    fn products_on_tensor_cores_or_few_plain_ones_are_fine() {
        check!(rounds(10, |t, _| t.launch("nvjet_tst_128x256", 8000).launch("ampere_sgemm_128x64_nn", 2000)), @"healthy, 100 ms");
    }

    #[test]
    fn a_softmax_between_two_products_is_attention_and_one_before_the_loss_is_not() {
        let program = |last: &str| {
            rounds(10, |t, _| {
                t.launch("nvjet_qk", 1000).launch("softmax_warp_forward", 2000).launch(last, 1000).launch("rest", 1000)
            })
        };
        assert_eq!(["nvjet_av", "nll_loss"].map(|last| program(last).report().findings.len()), [1, 0]);
    }
}
