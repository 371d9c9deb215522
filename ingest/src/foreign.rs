//! Files that unstall does not read, each by its name, with a way in that works.

use memchr::memmem;

use crate::Cause;

const RUN: &str = "record the program with `unstall run -- PROGRAM`";
const TORCH: &str = "use torch.profiler.profile and its export_chrome_trace, or `unstall run -- PROGRAM`";
const AMD: &str = "on an AMD GPU, give a trace of torch.profiler's export_chrome_trace";

const XPROF: Cause = Cause::Foreign("a profile of XProf, the profiler of JAX and TensorFlow", RUN);
const ROCPROF: Cause = Cause::Foreign("a trace of ROCm's rocprof", AMD);
const FLIGHT_RECORDER: Cause = Cause::Foreign(
    "a dump of PyTorch's Flight Recorder, which lists only collectives",
    "read it with torchfrtrace, or run the job under `unstall watch --out DIR -- PROGRAM`",
);

/// By how a file begins.
pub(crate) fn by_head(head: &[u8], is_json: bool) -> Option<Cause> {
    let has = |text: &str| memmem::find(head, text.as_bytes()).is_some();
    let has_plane =
        |head: &[u8]| ["/host:", "/device:"].iter().any(|name| memmem::find(head, name.as_bytes()).is_some());
    let packed = |format: &'static str, command: &'static str| Cause::OtherPacking(format, command);
    Some(match head {
        [0xfd, b'7', b'z', b'X', b'Z', ..] => packed("packed with xz", "xz -dc FILE"),
        [b'B', b'Z', b'h', b'1'..=b'9', ..] => packed("packed with bzip2", "bzip2 -dc FILE"),
        [0x04, 0x22, 0x4d, 0x18, ..] => packed("packed with lz4", "lz4 -dc FILE"),
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [b'{' | b'[', 0, _, 0, ..] => {
            packed("text in UTF-16", "iconv -f UTF-16 -t UTF-8 FILE")
        }
        [b'N', b'V', b'R', 0, ..] => Cause::Foreign("a report of Nsight Compute, which is about single kernels", RUN),
        [0x80, 2..=5, ..] if has("pg_config") || has("collective_seq_id") => FLIGHT_RECORDER,
        _ if is_json && has("\"pg_config\"") => FLIGHT_RECORDER,
        _ if is_json && has("\"CPU functions\"") => {
            Cause::Foreign("a trace of PyTorch's legacy autograd profiler", TORCH)
        }
        _ if is_json && (has("\"CPU HIP API\"") || has("rocprofiler")) => ROCPROF,
        _ if is_json && has_plane(head) => XPROF,
        // A protocol buffer that begins with a plane's name.
        [b'\n', ..] if has_plane(&head[..head.len().min(64)]) => XPROF,
        _ => return None,
    })
}

/// By a table of an SQLite database.
pub(crate) fn by_table(name: &str) -> Option<Cause> {
    match name {
        "CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL" => {
            Some(Cause::Foreign("a database of nvprof or the Visual Profiler", RUN))
        }
        _ if name.starts_with("rocpd_") || ["HIP", "HSA", "KERN"].contains(&name) => Some(ROCPROF),
        _ => None,
    }
}

/// By the category of an event of torch.profiler.
pub(crate) fn by_category(category: &str) -> Option<Cause> {
    let what = match category {
        "xpu_runtime" | "xpu_driver" => "a PyTorch trace from an Intel GPU (XPU)",
        "mtia_runtime" | "privateuse1_runtime" | "hpu_op" => {
            "a PyTorch trace from an accelerator that is no NVIDIA or AMD GPU"
        }
        _ => return None,
    };
    Some(Cause::Foreign(what, "open it in ui.perfetto.dev, or record the program on an NVIDIA or AMD GPU"))
}
