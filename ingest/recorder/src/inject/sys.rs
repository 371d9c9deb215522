//! The few functions of the C library that the standard library does not wrap.

use std::ffi::{CStr, OsStr, c_char, c_int, c_long, c_void};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

#[repr(C)]
struct Segment {
    kind: u32,
    flags: u32,
    offset: u64,
    address: u64,
    physical: u64,
    file_size: u64,
    size: u64,
    alignment: u64,
}

#[repr(C)]
struct Loaded {
    base: usize,
    name: *const c_char,
    segments: *const Segment,
    count: u16,
}

type Visit = extern "C" fn(&Loaded, usize, &mut Vec<Binary>) -> c_int;

#[allow(improper_ctypes, reason = "the vector is only passed back to the callback")]
unsafe extern "C" {
    pub fn mmap(at: *mut u8, length: usize, protection: c_int, flags: c_int, file: c_int, offset: i64) -> *mut u8;
    pub fn madvise(at: *mut u8, length: usize, advice: c_int) -> c_int;
    pub safe fn posix_fallocate(file: c_int, offset: i64, length: i64) -> c_int;
    pub safe fn pthread_atfork(before: Option<Handler>, parent: Option<Handler>, child: Option<Handler>) -> c_int;
    pub safe fn atexit(handler: Handler) -> c_int;
    pub safe fn __errno_location() -> *mut c_int;
    safe fn clock_gettime(clock: c_int, time: &mut [i64; 2]) -> c_int;
    safe fn getrlimit(resource: c_int, limits: &mut [u64; 2]) -> c_int;
    safe fn pthread_sigmask(how: c_int, new: &[u64; 16], old: &mut [u64; 16]) -> c_int;
    safe fn getauxval(kind: usize) -> *const c_char;
    fn syscall(number: c_long, ...) -> c_long;
    fn dlopen(name: *const c_char, flags: c_int) -> *mut c_void;
    fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void;
    safe fn dl_iterate_phdr(visit: Visit, found: &mut Vec<Binary>) -> c_int;
}

type Handler = extern "C" fn();

pub fn now() -> u64 {
    const MONOTONIC: c_int = 1;
    let mut time = [0; 2];
    clock_gettime(MONOTONIC, &mut time);
    (time[0] * 1_000_000_000 + time[1]) as u64
}

pub fn thread_id() -> u32 {
    const GETTID: c_long = if cfg!(target_arch = "x86_64") { 186 } else { 178 };
    // SAFETY: this system call takes no arguments. C libraries before 2019 have no wrapper for it.
    unsafe { syscall(GETTID) as u32 }
}

/// The path that the program was started by, with its links unresolved.
pub fn started_as() -> PathBuf {
    const EXECUTED_FILE: usize = 31;
    // SAFETY: the kernel leaves that string on the first stack.
    OsStr::from_bytes(unsafe { bytes(getauxval(EXECUTED_FILE)) }).into()
}

/// A process that makes a larger file than this is killed.
pub fn largest_file() -> u64 {
    const FILE_SIZE: c_int = 1;
    let mut limits = [u64::MAX; 2];
    getrlimit(FILE_SIZE, &mut limits);
    limits[0]
}

/// Starts a thread that is never handed one of the program's signals.
pub fn spawn(work: impl FnOnce() + Send + 'static) {
    const SET_MASK: c_int = 2;
    let mut old = [0; 16];
    pthread_sigmask(SET_MASK, &[u64::MAX; 16], &mut old);
    _ = std::thread::Builder::new().name("unstall".to_owned()).spawn(work);
    pthread_sigmask(SET_MASK, &old, &mut [0; 16]);
}

/// # Safety
/// `text` is null, or a C string that outlives the result.
pub unsafe fn bytes<'a>(text: *const c_char) -> &'a [u8] {
    // SAFETY: the caller's promise.
    if text.is_null() { b"" } else { unsafe { CStr::from_ptr(text) }.to_bytes() }
}

/// # Safety
/// A `T` lies `offset` bytes after `base`.
#[inline]
pub unsafe fn read<T>(base: *const u8, offset: usize) -> T {
    // SAFETY: the caller's promise.
    unsafe { base.add(offset).cast::<T>().read_unaligned() }
}

#[derive(Clone, Copy)]
pub struct Library(*mut c_void);

impl Library {
    /// The program and the libraries that it has made global.
    pub const PROGRAM: Self = Self(std::ptr::null_mut());

    pub fn open(path: &Path) -> Option<Self> {
        const LAZY: c_int = 1;
        let name = std::ffi::CString::new(path.as_os_str().as_bytes()).ok()?;
        // SAFETY: the name is a C string. Only NVIDIA's libraries are opened, and none is ever closed.
        Some(unsafe { dlopen(name.as_ptr(), LAZY) }).filter(|handle| !handle.is_null()).map(Self)
    }

    /// # Safety
    /// `T` is a pointer to what the symbol is.
    pub unsafe fn symbol<T>(self, name: &CStr) -> Option<T> {
        // SAFETY: the handle is open, and the caller vouches for the type.
        unsafe {
            let address = dlsym(self.0, name.as_ptr());
            (!address.is_null()).then(|| std::mem::transmute_copy(&address))
        }
    }
}

/// The program or one of its libraries.
pub struct Binary {
    pub path: PathBuf,
    /// What its addresses are shifted by.
    pub base: usize,
    pub code: Range<usize>,
}

pub fn binaries() -> Vec<Binary> {
    const LOADED: u32 = 1;
    const EXECUTABLE: u32 = 1;
    extern "C" fn visit(loaded: &Loaded, _: usize, found: &mut Vec<Binary>) -> c_int {
        // SAFETY: the loader keeps both valid during this call.
        let (name, segments) =
            unsafe { (bytes(loaded.name), std::slice::from_raw_parts(loaded.segments, loaded.count.into())) };
        for segment in segments.iter().filter(|segment| segment.kind == LOADED && segment.flags & EXECUTABLE != 0) {
            let start = loaded.base + segment.address as usize;
            let path = OsStr::from_bytes(name).into();
            found.push(Binary { path, base: loaded.base, code: start..start + segment.size as usize });
        }
        0
    }
    let mut found = Vec::new();
    dl_iterate_phdr(visit, &mut found);
    found
}
