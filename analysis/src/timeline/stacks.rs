//! Places in a program.

use unstall_ingest::{Frame, Shape, shown_path};

use crate::base::{clip, shorten};
use crate::libraries::{file_name, is_users, qualified, user_frame};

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

    pub(crate) fn is_exact(&self) -> bool {
        matches!(self, Self::Line { .. } | Self::Function(_))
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

    /// `file:line`, with the folders that a report may show.
    pub(crate) fn source(&self) -> Option<String> {
        if let Self::Line { file, line, .. } = self {
            Some(format!("{}:{line}", clip(shown_path(file), 300)))
        } else {
            None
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

/// `train.py:52 in step`.
pub(crate) fn frame_label(frame: &Frame) -> String {
    let (file, function) = (clip(shown_path(&frame.file), 80), shorten(&frame.function, 80));
    match frame.line {
        Some(line) => format!("{file}:{line} in {function}"),
        None if function.is_empty() => file,
        None => format!("{function} ({file})"),
    }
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
    let line = frames.clone().find(|frame| frame.line.is_some() && is_users(frame));
    let is_plumbing = |frame: &&Frame| frame.file.contains("-packages/torch/") || !frame.file.contains("-packages/");
    line.or_else(|| frames.clone().find(|frame| is_python(frame) && frame.line.is_some() && !is_plumbing(frame)))
        .or(stack.first().filter(|frame| frame.line.is_some()))
        .or_else(|| frames.find(|frame| user_frame(frame)))
        .map(Place::of_frame)
}
