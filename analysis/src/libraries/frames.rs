//! Which frames of a stack are the user's.

use unstall_ingest::{Frame, is_library_file};

use super::{LIBRARIES, begins};

/// Of the system, the interpreter and the profilers.
const BINARIES: [&str; 12] = [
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
