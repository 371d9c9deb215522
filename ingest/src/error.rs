//! Why a file could not be read, in one line.

use std::path::PathBuf;

/// A file that gave no trace.
#[derive(Debug, thiserror::Error)]
#[error("{}: {cause}", path.display())]
pub struct Error {
    pub path: PathBuf,
    pub cause: Cause,
}

const KINDS: &str = "unstall reads recordings of `unstall run`, traces of torch.profiler, SQLite exports of Nsight Systems \
                     (`nsys export --type sqlite REPORT.nsys-rep`) and CUDA core dumps";

/// What is wrong with it.
#[derive(Debug, thiserror::Error)]
pub enum Cause {
    #[error("{0}")]
    Io(#[from] std::io::Error),
    #[error("this is a pipe, a device or a folder, not a regular file; save the trace to a file, and give that")]
    NotAFile,
    #[error(
        "some of its rows lie in {}, so it is still being written or was not closed; wait for its writer, or fold them in \
         with `sqlite3 FILE VACUUM`", .0.display()
    )]
    StillOpen(PathBuf),
    #[error("the file is empty; copy or record it again. {KINDS}")]
    Empty,
    #[error("the file is cut off: it has {has} of {needs} bytes; copy or export it again")]
    CutOff { has: u64, needs: u64 },
    #[error("the file's header is zeroed, so it is damaged or was not fully written; copy or export it again")]
    Zeroed,
    #[error("this is a Git LFS pointer, not the trace; run `git lfs pull`")]
    LfsPointer,
    #[error("this is text (such as the output of `nsys stats`), not a trace; {KINDS}")]
    Text,
    #[error("this is {0}; {KINDS}")]
    OtherJson(&'static str),
    #[error("this is {0}, and unstall does not read that; {1}")]
    Foreign(&'static str, &'static str),
    #[error("this is {0}, and unstall reads only plain, gzip and zstd files; run `{1} > trace`, and give that")]
    OtherPacking(&'static str, &'static str),
    #[error("the JSON is malformed near byte {0}; export the trace again")]
    BrokenJson(u64),
    #[error("the JSON value at byte {at} is longer than the limit of {} MiB", limit >> 20)]
    ValueTooLong { at: u64, limit: usize },
    #[error("its events need more memory than the limit of {:.1} MB; profile fewer steps, or raise --max-memory", *.0 as f64 / 1e6)]
    TooManyEvents(u64),
    #[error("the core dump is cut off or damaged ({0}); copy it again, or take another with `unstall run --dump`")]
    BrokenDump(String),
    #[error("the core dump has {what}, and the limit is {limit}")]
    DumpTooLarge { what: String, limit: u64 },
    #[error(
        "this is a program, a library or a CPU core dump; to record a program, use `unstall run -- PROGRAM`. {KINDS}"
    )]
    OtherBinary,
    #[error("this recording has format version {0}, which needs a newer unstall")]
    NewerRecording(u32),
    #[error(
        "nothing was recorded, since {0}; install the CUPTI of the program's CUDA version (it comes with the toolkit, \
         and with `pip install nvidia-cuda-cupti`) and name its libcupti.so with --cupti, or use `unstall record`, \
         which needs nsys"
    )]
    NoCupti(String),
    #[error("this is an archive of files; unpack it and give the trace inside. {KINDS}")]
    Archive,
    #[error("this is no kind of trace that is known; {KINDS}")]
    Unknown,
    #[error("this is a raw .qdstrm stream; turn it into a report with `QdstrmImporter -i FILE` from Nsight Systems")]
    RawStream,
    #[error("the {format} data is cut off or damaged ({source}); copy or pack the file again")]
    Packed { format: &'static str, source: std::io::Error },
    #[error("could not unpack it into the temporary folder ({0}); set TMPDIR to a folder with room")]
    NoRoom(std::io::Error),
    #[error("it unpacks to more than the limit of {0} bytes; record a shorter run, or use `unstall analyze`")]
    UnpacksTooLarge(u64),
    #[error("this is an Nsight Systems report, which must be exported first; run `{0}` and give the .sqlite file")]
    NeedsExport(String),
    #[error("nsys could not export it: {0}; try an nsys at least as new as the one that recorded it")]
    ExportFailed(String),
    #[error("the database is damaged ({0}); copy or export it again")]
    Damaged(#[from] rusqlite::Error),
    #[error("this is an SQLite database, but not an Nsight Systems export; {KINDS}")]
    OtherDatabase,
    #[error("this database has views in place of its tables, so Nsight Systems did not write it; {KINDS}")]
    Views,
    #[error(
        "the export holds no events and no capture details, so `nsys export` failed; run it again with an nsys at \
         least as new as the one that recorded"
    )]
    FailedExport,
    #[error("its {rows} rows need about {:.1} MB of memory, above the limit of {:.1} MB; narrow the window with --from and --to or --nvtx, or raise --max-memory", *needs as f64 / 1e6, *limit as f64 / 1e6)]
    TooLarge { rows: u64, needs: u64, limit: u64 },
}
