//! Where in the user's program each call was made: its Python line, else its function, else its NVTX path.

use rustc_hash::FxHashMap;
use unstall_ingest::{Frame, NONE, RangeName, Trace};

use super::Draft;
use crate::api::Class;
use crate::units::{US, clip, shorten};

/// A Python stack is stamped within this of its call's start.
const STAMP_SLACK: i64 = 5 * US;
/// More ranges than this open on one thread are not nested scopes; the oldest are forgotten.
const MAX_OPEN: usize = 64;
const LIBRARY_FILES: [&str; 4] = ["site-packages", "dist-packages", "/lib/python", "<frozen"];
const LIBRARY_BINARIES: [&str; 19] = [
    "libcu",
    "libnv",
    "libnccl",
    "libtorch",
    "libc10",
    "libToolsInjection",
    "libc.",
    "libc-",
    "libstdc++",
    "libpthread",
    "libpython",
    "python",
    "ld-",
    "[",
    "libgomp",
    "libomp",
    "libacc",
    "nvcuda",
    "cudart",
];
const LIBRARY_FUNCTIONS: [&str; 13] = [
    "thrust::",
    "cub::",
    "cuda::",
    "std::",
    "at::",
    "c10::",
    "torch::",
    "Kokkos::",
    "__",
    "_start",
    "cublas",
    "cufft",
    "libcudart",
];
const LIBRARY_RANGES: [&str; 4] = ["aten::", "autograd::", "torch::", "c10d::"];

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Place {
    Unknown,
    /// Ranges from the outermost.
    Nvtx(String),
    Function(String),
    Line {
        file: String,
        line: u32,
        function: String,
    },
}

impl Place {
    pub(super) fn exactness(&self) -> u8 {
        match self {
            Self::Unknown => 0,
            Self::Nvtx(_) => 1,
            Self::Function(_) => 2,
            Self::Line { .. } => 3,
        }
    }

    pub(crate) fn label(&self) -> String {
        match self {
            Self::Unknown => String::new(),
            Self::Nvtx(path) => path.clone(),
            Self::Function(name) => shorten(name, 80),
            Self::Line { file, line, .. } => format!("{}:{line}", clip(file_name(file), 80)),
        }
    }
}

fn file_name(path: &str) -> &str {
    path.rsplit(['/', '\\']).next().unwrap_or(path)
}

/// A function's qualified name, without the return type that a template's symbol begins with.
fn qualified(symbol: &str) -> &str {
    let mut depth = 0;
    let mut begin = 0;
    for (at, c) in symbol.char_indices() {
        match c {
            '<' => depth += 1,
            '>' => depth -= 1,
            '(' if depth == 0 => break,
            ' ' if depth == 0 => begin = at + 1,
            _ => {}
        }
    }
    &symbol[begin..]
}

/// Whether a native frame is the user's own code.
pub(crate) fn user_frame(frame: &Frame) -> bool {
    let function = qualified(&frame.function);
    let is_api = ["cuda", "cu"]
        .iter()
        .any(|prefix| function.strip_prefix(prefix).is_some_and(|rest| rest.starts_with(char::is_uppercase)));
    !frame.function.is_empty()
        && !is_api
        && !LIBRARY_FUNCTIONS.iter().any(|prefix| function.starts_with(prefix))
        && !LIBRARY_BINARIES.iter().any(|prefix| file_name(&frame.file).starts_with(prefix))
        && !LIBRARY_FILES.iter().any(|part| frame.file.contains(part))
}

fn place_of(stack: &[Frame], is_launch: bool, trace: &Trace) -> Option<Place> {
    let is_users = |frame: &&Frame| !LIBRARY_FILES.iter().any(|part| frame.file.contains(part));
    if let Some(frame) = stack
        .iter()
        .filter(|frame| frame.line.is_some())
        .find(is_users)
        .or(stack.first().filter(|frame| frame.line.is_some()))
    {
        return Some(Place::Line { file: frame.file.clone(), line: frame.line?, function: frame.function.clone() });
    }
    // A launch goes through a host stub that is named like its kernel.
    let bare = |name: &str| {
        qualified(name).split(['(', '<']).next().unwrap_or_default().rsplit("::").next().map(str::to_owned)
    };
    let is_stub = |frame: &Frame| {
        is_launch && bare(&frame.function).is_some_and(|name| trace.shapes.iter().any(|shape| shape.name == name))
    };
    stack.iter().find(|frame| user_frame(frame) && !is_stub(frame)).map(|frame| Place::Function(frame.function.clone()))
}

/// A range's name as part of a path, if it is the user's. `step 17` is `step #`, so that a loop is one site.
fn path_step(name: &RangeName) -> Option<String> {
    if is_library_domain(&name.domain) || LIBRARY_RANGES.iter().any(|prefix| name.text.starts_with(prefix)) {
        return None;
    }
    let mut step = String::new();
    for c in clip(&name.text, 60).chars() {
        let follows_word = step.ends_with(char::is_alphanumeric);
        if !c.is_ascii_digit() || follows_word {
            step.push(c);
        } else if !step.ends_with('#') {
            step.push('#');
        }
    }
    Some(step)
}

fn is_library_domain(domain: &str) -> bool {
    ["TSL", "NCCL", "CCCL", "CUB", "cuBLAS", "cuDNN", "TensorRT", "MPI", "UCX", "NVSHMEM"]
        .iter()
        .any(|prefix| domain.starts_with(prefix))
}

#[derive(Default)]
struct Places {
    indexes: FxHashMap<Place, u32>,
    all: Vec<Place>,
}

impl Places {
    fn index(&mut self, place: Place) -> u32 {
        *self.indexes.entry(place).or_insert_with_key(|place| {
            self.all.push(place.clone());
            self.all.len() as u32 - 1
        })
    }
}

#[derive(Clone, Default)]
struct ThreadState {
    /// The end and the name of each open range.
    open: Vec<(i64, u32)>,
    /// The site of `open`, while that is unchanged.
    site: Option<u32>,
    /// The time and the stack of the last Python stack.
    python: Option<(i64, u32)>,
}

/// Fills in each call's site, and returns the places that sites index. Site 0 is unknown.
pub(super) fn assign(draft: &mut Draft) -> Vec<Place> {
    let Draft { trace, calls, .. } = draft;
    let (ranges, python) = (&trace.ranges, &trace.python);
    let steps: Vec<Option<String>> = trace.range_names.iter().map(path_step).collect();
    let mut places = Places::default();
    places.index(Place::Unknown);
    let (mut by_stack, mut by_path) = (FxHashMap::default(), FxHashMap::<Vec<u32>, u32>::default());
    let mut threads = vec![ThreadState::default(); trace.threads.len()];
    let (mut next_range, mut next_stack, mut path) = (0, 0, Vec::new());
    let mut outside = Vec::new();
    for row in 0..calls.len() {
        let (start, class) = (calls.start[row], Class::ALL[calls.class[row] as usize]);
        while next_range < ranges.len() && ranges.start[next_range] <= start {
            if ranges.end[next_range] >= start && steps[ranges.name[next_range] as usize].is_some() {
                let state = &mut threads[ranges.thread[next_range] as usize];
                state.open.retain(|&(end, _)| end >= start);
                state.open.drain(..state.open.len().saturating_sub(MAX_OPEN));
                state.open.push((ranges.end[next_range], ranges.name[next_range]));
                state.site = None;
            }
            next_range += 1;
        }
        while next_stack < python.len() && python.time[next_stack] <= (start + STAMP_SLACK).min(calls.end[row]) {
            threads[python.thread[next_stack] as usize].python =
                Some((python.time[next_stack], python.stack[next_stack]));
            next_stack += 1;
        }
        let state = &mut threads[calls.thread[row] as usize];
        let stamped = state.python.take().filter(|&(time, _)| time >= start - STAMP_SLACK).map(|(_, stack)| stack);
        let mut stack_site = |stack: u32| {
            let find =
                || place_of(&trace.stacks[stack as usize], class.launches(), trace).map(|place| places.index(place));
            *by_stack.entry(stack).or_insert_with(find)
        };
        if let Some(site) =
            stamped.into_iter().chain(Some(calls.stack[row]).filter(|&stack| stack != NONE)).find_map(&mut stack_site)
        {
            calls.site[row] = site;
            continue;
        }
        if state.open.iter().any(|&(end, _)| end < start) {
            state.open.retain(|&(end, _)| end >= start);
            state.site = None;
        }
        let mut path_site = |names: &[u32]| match by_path.get(names) {
            Some(&site) => site,
            None => {
                let text = names
                    .iter()
                    .rev()
                    .take(5)
                    .rev()
                    .filter_map(|&name| steps[name as usize].as_deref())
                    .collect::<Vec<_>>()
                    .join(" > ");
                *by_path.entry(names.to_vec()).or_insert(places.index(if text.is_empty() {
                    Place::Unknown
                } else {
                    Place::Nvtx(text)
                }))
            }
        };
        if class == Class::OutsideWait {
            // It is known to have been waiting only at its end, and ranges may have opened since its start.
            let (thread, end) = (calls.thread[row], calls.end[row]);
            let opened = (next_range..ranges.len())
                .take_while(|&range| ranges.start[range] <= end)
                .filter(|&range| ranges.thread[range] == thread);
            let open = state.open.iter().copied().chain(opened.map(|range| (ranges.end[range], ranges.name[range])));
            outside.clear();
            outside.extend(
                open.filter(|&(closes, name)| closes >= end && steps[name as usize].is_some()).map(|(_, name)| name),
            );
            calls.site[row] = path_site(&outside);
            continue;
        }
        calls.site[row] = *state.site.get_or_insert_with(|| {
            path.clear();
            path.extend(state.open.iter().map(|&(_, name)| name));
            path_site(&path)
        });
    }
    places.all
}
