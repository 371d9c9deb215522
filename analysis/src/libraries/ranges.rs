//! What a range's name says of a place in the program.

use unstall_ingest::RangeName;

use crate::base::clip;

/// A path shows this many of the user's innermost ranges.
const PATH_LENGTH: usize = 5;
const LIBRARY_DOMAINS: [&str; 10] =
    ["TSL", "NCCL", "CCCL", "CUB", "cuBLAS", "cuDNN", "TensorRT", "MPI", "UCX", "NVSHMEM"];
/// PyTorch's own machinery, which lies between the user's code and the operator.
const PLUMBING: [&str; 8] = [
    "autograd::",
    "torch::",
    "torch.nn.modules.Module.",
    "torch.nn.modules.Sequential.",
    "torch.nn.functional.",
    "torch.Tensor.",
    "torch.autograd.",
    "torch._",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Layer {
    User,
    /// A PyTorch module, or an optimizer's step.
    Module,
    Operator,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Phase {
    Data,
    Forward,
    Backward,
    Optimizer,
}

impl Phase {
    /// By the ranges that PyTorch sets, or the names that people give their own.
    pub(crate) fn of(range: &str) -> Option<Self> {
        let is = |words: &[&str]| words.iter().any(|word| range.eq_ignore_ascii_case(word));
        let begins = |prefixes: &[&str]| prefixes.iter().any(|prefix| range.starts_with(prefix));
        let is_node = range.trim_end_matches(|c: char| c.is_ascii_digit()).ends_with("Backward");
        match () {
            () if begins(&["enumerate(DataLoader)"]) || is(&["data", "dataloader"]) => Some(Self::Data),
            () if is(&["forward"]) => Some(Self::Forward),
            () if begins(&["autograd::engine", "torch::autograd::"]) || is(&["backward"]) || is_node => {
                Some(Self::Backward)
            }
            () if begins(&["Optimizer.", "torch.optim."]) || is(&["optimizer"]) => Some(Self::Optimizer),
            () => None,
        }
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Data => "data",
            Self::Forward => "forward",
            Self::Backward => "backward",
            Self::Optimizer => "optimizer",
        }
    }
}

/// A range's name as part of a path, unless it is a library's own.
pub(crate) fn layer_of(name: &RangeName) -> Option<(Layer, String)> {
    let text = name.text.as_str();
    if LIBRARY_DOMAINS.iter().any(|domain| name.domain.starts_with(domain))
        || is_plumbing(text)
        || text == "Holding GIL"
    {
        None
    } else if name.domain == RangeName::OPERATORS || text.starts_with("aten::") || text.starts_with("c10d::") {
        Some((Layer::Operator, clip(text, 60)))
    } else if name.domain == RangeName::MODULES {
        Some((Layer::Module, clip(text, 60)))
    } else if text.starts_with("enumerate(DataLoader)") {
        Some((Layer::User, "DataLoader".to_owned()))
    } else if let Some(module) = text.strip_prefix("torch.nn.modules.") {
        Some((Layer::Module, clip(module, 60)))
    } else if text.starts_with("torch.optim.") {
        Some((Layer::Module, clip(text, 60)))
    } else {
        Some((Layer::User, without_numbers(text)))
    }
}

pub(crate) fn is_plumbing(name: &str) -> bool {
    PLUMBING.iter().any(|prefix| name.starts_with(prefix))
}

/// `step 17` is `step #`, so that a loop is one site.
fn without_numbers(name: &str) -> String {
    let mut label = String::new();
    for c in clip(name, 60).chars() {
        let follows_word = label.ends_with(char::is_alphanumeric);
        if !c.is_ascii_digit() || follows_word {
            label.push(c);
        } else if !label.ends_with('#') {
            label.push('#');
        }
    }
    label
}

/// The user's ranges, the innermost module, and the outermost operator, which is the one that the user called.
pub(crate) fn range_path<'a>(outermost_first: impl Iterator<Item = &'a (Layer, String)> + Clone) -> String {
    let of = |wanted: Layer| {
        outermost_first.clone().filter(move |(layer, _)| *layer == wanted).map(|(_, label)| label.as_str())
    };
    let users = of(Layer::User).filter(|&label| label != "ProfilerStep#");
    let users = users.clone().skip(users.count().saturating_sub(PATH_LENGTH));
    // A compiled region or a custom function has no namespace, and stands in only if there is no other.
    let operator = of(Layer::Operator).find(|label| label.contains("::")).or_else(|| of(Layer::Operator).last());
    users.chain(of(Layer::Module).last()).chain(operator).collect::<Vec<_>>().join(" > ")
}
