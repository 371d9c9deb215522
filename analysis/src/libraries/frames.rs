//! Which frames of a stack are the user's.

use unstall_ingest::{Frame, is_library_file};

use super::{LIBRARIES, begins};

/// Of the system, the interpreter and the profilers.
const BINARIES: [&str; 14] = [
    "libm.",
    "libm-",
    "libToolsInjection",
    "libunstall",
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
];
/// Libraries whose waits are their own.
const WAITING_BINARIES: [&str; 6] = ["libcublas", "libcudnn", "libcufft", "libcurand", "libcusolver", "libcusparse"];
const FUNCTIONS: [&str; 3] = ["std::", "__", "_start"];

pub(crate) fn file_name(path: &str) -> &str {
    path.rsplit(['/', '\\']).next().unwrap_or(path)
}

/// A function's qualified name, without the return type that a template's symbol begins with.
pub(crate) fn qualified(symbol: &str) -> &str {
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
    let is_api = |prefix: &str| function.strip_prefix(prefix).is_some_and(|rest| rest.starts_with(char::is_uppercase));
    !(function.is_empty()
        || is_api("cuda")
        || is_api("cu")
        || begins(function, &FUNCTIONS)
        || begins(file_name(&frame.file), &BINARIES)
        || is_library_file(&frame.file)
        || LIBRARIES.iter().any(|library| library.owns(frame)))
}

/// Whether a frame of any language is the user's own code.
pub(crate) fn is_users(frame: &Frame) -> bool {
    match frame.line {
        Some(_) => {
            !is_library_file(&frame.file)
                && !begins(&frame.file, &["<string>", "<attrs"])
                && !frame.function.starts_with("__device_stub")
        }
        None => !frame.file.ends_with(".py") && user_frame(frame),
    }
}

/// From the innermost. A comprehension is a part of the function round it.
pub(crate) fn user_frames(stack: &[Frame]) -> impl DoubleEndedIterator<Item = &Frame> + Clone {
    let is_part = |at: usize| {
        let is_inner = ["comp>", "<genexpr>"].iter().any(|end| stack[at].function.ends_with(end));
        is_inner && stack.get(at + 1).is_some_and(|outer| outer.file == stack[at].file)
    };
    (0..stack.len()).filter(move |&at| is_users(&stack[at]) && !is_part(at)).map(|at| &stack[at])
}

/// The frames inside the user's innermost one.
pub(crate) fn library_tail(stack: &[Frame]) -> &[Frame] {
    &stack[..stack.iter().position(is_users).unwrap_or(stack.len())]
}

/// `roc_auc_score (sklearn)`: the outermost of some frames that is more than a wrapper.
pub(crate) fn library_function(frames: &[Frame]) -> Option<String> {
    const WRAPPERS: [&str; 7] = ["wrap", "_call_impl", "decorate", "<locals>", "<lambda>", "<module>", "contextlib"];
    let is_telling = |frame: &&Frame| {
        let is_wrapper = WRAPPERS.iter().any(|part| frame.function.contains(part)) || frame.function == "inner";
        !frame.function.is_empty() && !is_wrapper
    };
    let frame = frames.iter().rfind(is_telling)?;
    let plain = frame.file.trim_end_matches("/__init__.py");
    let package = plain.rsplit_once("-packages/").map_or(file_name(plain), |(_, path)| path);
    let is_header = frame.file.contains("/include/");
    let package =
        package.split(['/', '.']).next().filter(|name| !name.starts_with('<') && !name.is_empty() && !is_header);
    let function = crate::base::shorten(
        qualified(&frame.function).split('(').next().unwrap_or_default().trim_start_matches("_IO_"),
        60,
    );
    Some(package.map_or(function.clone(), |package| format!("{function} ({package})")))
}

/// The library's function that makes a wait, unless that only passes on a wait which the user's line asks for.
pub(crate) fn owner_of_wait(stack: &[Frame]) -> Option<String> {
    const THIN: [&str; 12] = [
        "torch/_tensor.py",
        "torch/cuda/",
        "torch/accelerator/",
        "torch/functional.py",
        "torch/_jit_internal.py",
        "torch/utils/",
        "torch/overrides.py",
        "/jax/",
        "/cupy/",
        "numba",
        "/numpy/",
        "/lib/python3",
    ];
    let is_thin = |frame: &Frame| {
        let path = frame.file.rfind("-packages/").map_or(&*frame.file, |at| &frame.file[at + 9..]);
        !frame.file.ends_with(".py") || THIN.iter().any(|part| path.contains(part))
    };
    let tail = library_tail(stack);
    let native = || {
        let mut names = tail.iter().rev().filter_map(|frame| file_name(&frame.file).split('.').next());
        names.find(|name| begins(name, &WAITING_BINARIES)).map(str::to_owned)
    };
    tail.iter().any(|frame| !is_thin(frame)).then(|| library_function(tail)).flatten().or_else(native)
}
