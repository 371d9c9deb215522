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
    // The interpreter's own C says nothing of the Python that it runs. Only what that has called can be the user's.
    let is_interpreter =
        |frame: &Frame| ["_Py", "PyEval_", "PyObject_"].iter().any(|name| frame.function.starts_with(name));
    let is_python = |frame: &Frame| frame.file.ends_with(".py");
    let stack = match stack.iter().position(is_interpreter).filter(|_| !stack.iter().any(is_python)) {
        Some(first) => {
            let tree = stack[first].file.rsplitn(3, '/').nth(2).unwrap_or_default();
            let is_own = |frame: &&Frame| !frame.file.ends_with(".c") || !frame.file.starts_with(tree);
            &stack[..stack[..first].iter().take_while(is_own).count()]
        }
        None => stack,
    };
    // A launch goes through a host stub that is named like its kernel.
    let bare = |name: &str| {
        qualified(name).split(['(', '<']).next().unwrap_or_default().rsplit("::").next().map(str::to_owned)
    };
    let is_stub = |frame: &Frame| {
        let is_kernel =
            |name: String| name.starts_with("__device_stub") || shapes.iter().any(|shape| shape.name == name);
        is_launch && !is_python(frame) && bare(&frame.function).is_some_and(is_kernel)
    };
    let mut frames = stack.iter().filter(|frame| !is_stub(frame));
    let line = frames.clone().find(|frame| frame.line.is_some() && !is_library_file(&frame.file));
    line.or(stack.first().filter(|frame| frame.line.is_some()))
        .or_else(|| frames.find(|frame| user_frame(frame)))
        .map(Place::of_frame)
}
