//! What the profiler says only in names: a kernel's bare name, a copy's direction, a Python function's place.

use crate::{Direction, Frame};

/// Frames in these folders and files are PyTorch's or Python's own. The profiler cuts `sys.path` off a file's path.
const PLUMBING: [&str; 29] = [
    "torch/",
    "triton/",
    "numpy/",
    "asyncio/",
    "collections/",
    "concurrent/",
    "importlib/",
    "logging/",
    "multiprocessing/",
    "contextlib.py",
    "copy.py",
    "dataclasses.py",
    "enum.py",
    "functools.py",
    "inspect.py",
    "queue.py",
    "runpy.py",
    "selectors.py",
    "threading.py",
    "typing.py",
    "weakref.py",
    "torchinductor_",
    "<",
    "abc.py",
    "subprocess.py",
    "socket.py",
    "json/",
    "pickle.py",
    "traceback.py",
];

/// Other packages that are seldom the user's own.
const PACKAGES: [&str; 16] = [
    "transformers/",
    "accelerate/",
    "lightning/",
    "pytorch_lightning/",
    "lightning_fabric/",
    "torchvision/",
    "torchmetrics/",
    "scipy/",
    "sklearn/",
    "pandas/",
    "PIL/",
    "tqdm/",
    "datasets/",
    "deepspeed/",
    "peft/",
    "diffusers/",
];

/// Cuspy calls every copy `Memcpy`, and has beside that what Kineto puts into the name.
pub(super) fn of_copy<'a>(name: &'a str, args: &super::event::Args) -> std::borrow::Cow<'a, str> {
    let Some(kind) = args.copy_kind.text() else { return name.into() };
    let [from, to] = [args.source_kind, args.destination_kind].map(|memory| memory.text().unwrap_or_default());
    format!("Memcpy {kind} ({from} -> {to})").into()
}

/// Of `Memcpy HtoD (Pageable -> Device)`.
pub(super) fn direction(copy: &str) -> Direction {
    match copy.split(' ').nth(1) {
        Some("HtoD" | "HtoA") => Direction::Upload,
        Some("DtoH" | "AtoH") => Direction::Download,
        Some("HtoH") => Direction::Host,
        Some("PtoP") => Direction::Peer,
        _ => Direction::Device,
    }
}

/// Without a version, as in `cudaStreamGetCaptureInfo_v2` and `hipGetDevicePropertiesR0600`.
pub(super) fn bare_call(name: &str) -> &str {
    let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
    let bare = stem.strip_suffix("_v").or_else(|| stem.strip_suffix('R'));
    bare.filter(|_| stem.len() < name.len()).unwrap_or(name)
}

/// The class in `nn.Module: Block_3`, unless it only holds other modules.
pub(super) fn module(function: &str) -> Option<&str> {
    let (class, _) = function.strip_prefix("nn.Module: ")?.rsplit_once('_')?;
    (!["Sequential", "ModuleList", "OptimizedModule", "DistributedDataParallel"].contains(&class)).then_some(class)
}

/// Of `train.py(20): step` or `<built-in function collect>`, and whether it is plumbing. The file of a library gets
/// back a folder that tells it from the user's. What lies in every module's call has no frame.
pub(super) fn frame(function: &str) -> Option<(Frame, bool)> {
    if let Some(words) = function.strip_prefix("<built-in ") {
        let function = words.split([' ', '>']).nth(1)?.to_owned();
        return Some((Frame { function, file: "<built-in>".to_owned(), line: None }, true));
    }
    let (place, name) = function.split_once("): ")?;
    let (path, line) = place.rsplit_once('(')?;
    // In a Windows path that was not escaped, some folders read as control characters.
    let separators = [("\\", "/"), ("\t", "/t"), ("\n", "/n"), ("\r", "/r"), ("\x08", "/b"), ("\x0c", "/f")];
    let path = separators.iter().fold(path.to_owned(), |path, (read, meant)| path.replace(read, meant));
    let (is_installed, file) = (path.contains("-packages/"), crate::shown_path(&path));
    let is_pythons = !is_installed && path.contains("/lib/python") || path.contains("/torchinductor_");
    let begins = |prefixes: &[&str]| prefixes.iter().any(|prefix| file.starts_with(prefix));
    // A notebook's cell is the user's.
    let is_plumbing = is_pythons || begins(&PLUMBING) && !file.starts_with("<ipython");
    let folder = if is_plumbing || is_installed || begins(&PACKAGES) { "site-packages/" } else { "" };
    let frame = Frame { function: name.to_owned(), file: format!("{folder}{file}"), line: Some(line.parse().ok()?) };
    (!name.ends_with("_call_impl")).then_some((frame, is_plumbing))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calls_get_their_bare_names() {
        let calls = ["cuMemAlloc_v2", "hipGetDevicePropertiesR0600", "cuMemsetD32"];
        assert_eq!(calls.map(bare_call), ["cuMemAlloc", "hipGetDeviceProperties", "cuMemsetD32"]);
    }

    #[test]
    fn a_frame_keeps_no_home_folder_and_plumbing_is_told_apart() {
        let file = |function| frame(function).map(|(frame, _)| frame.file);
        assert_eq!(file("/home/someone/train.py(3): f").unwrap(), "train.py");
        assert_eq!(file("C:\\Users\\someone\\train.py(3): f").unwrap(), "train.py");
        assert_eq!(
            file("/home/someone/lib/python3.9/site-packages/timm/vit.py(3): f").unwrap(),
            "site-packages/timm/vit.py"
        );
        assert_eq!(file("models/gpt.py(3): f").unwrap(), "models/gpt.py");
        let plumbing = ["torch/nn/module.py(3): f", "/usr/lib/python3.9/os.py(3): f", "<built-in method to>"];
        assert!(plumbing.into_iter().all(|function| frame(function).unwrap().1));
    }
}
