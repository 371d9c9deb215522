//! Places in a program, and which frame of a stack is the user's.

use unstall_ingest::{Frame, Shape, is_library_file};

use crate::units::{clip, shorten};

const LIBRARY_BINARIES: [&str; 20] = [
    "libcu",
    "libnv",
    "libnccl",
    "libtorch",
    "libc10",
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
        /// The ranges round the call, as for `Nvtx`. One line can call several operators.
        path: String,
    },
}

impl Place {
    /// A frame's line, else its function.
    pub(crate) fn of_frame(frame: &Frame) -> Self {
        let (file, function) = (frame.file.clone(), frame.function.clone());
        match frame.line {
            Some(line) => Self::Line { file, line, function, path: String::new() },
            None => Self::Function(function),
        }
    }

    pub(super) fn exactness(&self) -> u8 {
        match self {
            Self::Unknown => 0,
            Self::Nvtx(_) => 1,
            Self::Function(_) => 2,
            Self::Line { .. } => 3,
        }
    }

    /// The ranges round it.
    pub(crate) fn path(&self) -> &str {
        match self {
            Self::Nvtx(path) | Self::Line { path, .. } => path,
            Self::Unknown | Self::Function(_) => "",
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
        && !is_library_file(&frame.file)
}

/// The innermost frame of the user's own code.
pub(crate) fn place_of(stack: &[Frame], is_launch: bool, shapes: &[Shape]) -> Option<Place> {
    let is_users = |frame: &&Frame| !is_library_file(&frame.file);
    if let Some(frame) = stack
        .iter()
        .filter(|frame| frame.line.is_some())
        .find(is_users)
        .or(stack.first().filter(|frame| frame.line.is_some()))
    {
        return Some(Place::of_frame(frame));
    }
    // A launch goes through a host stub that is named like its kernel.
    let bare = |name: &str| {
        qualified(name).split(['(', '<']).next().unwrap_or_default().rsplit("::").next().map(str::to_owned)
    };
    let is_stub = |frame: &Frame| {
        is_launch && bare(&frame.function).is_some_and(|name| shapes.iter().any(|shape| shape.name == name))
    };
    stack.iter().find(|frame| user_frame(frame) && !is_stub(frame)).map(Place::of_frame)
}
