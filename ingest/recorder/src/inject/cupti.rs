//! Finds CUPTI, and declares the part of it that the recorder uses. That part is the same from CUDA 11.8 to 13.

use std::env::{split_paths, var_os};
use std::ffi::{c_char, c_void};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use super::sys::{self, Library};
use crate::{CUPTI_VARIABLE, SEARCH_VARIABLE};

pub const DRIVER: u32 = 1;
pub const RUNTIME: u32 = 2;
pub const RESOURCE: u32 = 3;

const NAMES: [&str; 4] = ["libcupti.so.13", "libcupti.so.12", "libcupti.so.11.8", "libcupti.so"];

/// A context, a stream or an event.
pub type Handle = usize;
pub type Callback = unsafe extern "C" fn(user: *mut c_void, domain: u32, id: u32, data: *const c_void);
type Request = extern "C" fn(buffer: &mut *mut u8, size: &mut usize, most_records: &mut usize);
type Complete = unsafe extern "C" fn(context: Handle, stream: u32, buffer: *mut u8, size: usize, used: usize);

macro_rules! functions {
    ($($field:ident $name:literal: $type:ty,)+) => {
        pub struct Cupti {
            pub subscriber: Handle,
            $(pub $field: $type,)+
        }

        impl Cupti {
            fn load(library: Library) -> Option<Self> {
                // SAFETY: each type is that of CUPTI's header.
                unsafe { Some(Self { subscriber: 0, $($field: library.symbol($name)?,)+ }) }
            }
        }
    };
}

// Each returns 0 for success.
functions! {
    subscribe c"cuptiSubscribe": extern "C" fn(&mut Handle, Callback, usize) -> u32,
    enable_callback c"cuptiEnableCallback": extern "C" fn(u32, Handle, u32, u32) -> u32,
    callback_name c"cuptiGetCallbackName": extern "C" fn(u32, u32, &mut *const c_char) -> u32,
    result_string c"cuptiGetResultString": extern "C" fn(u32, &mut *const c_char) -> u32,
    context_id c"cuptiGetContextId": unsafe extern "C" fn(Handle, &mut u32) -> u32,
    device_id c"cuptiGetDeviceId": unsafe extern "C" fn(Handle, &mut u32) -> u32,
    stream_id c"cuptiGetStreamIdEx": unsafe extern "C" fn(Handle, Handle, u8, &mut u32) -> u32,
    register_clock c"cuptiActivityRegisterTimestampCallback": extern "C" fn(extern "C" fn() -> u64) -> u32,
    register_buffers c"cuptiActivityRegisterCallbacks": extern "C" fn(Request, Complete) -> u32,
    enable_activity c"cuptiActivityEnable": extern "C" fn(u32) -> u32,
    flush c"cuptiActivityFlushAll": extern "C" fn(u32) -> u32,
    next_record c"cuptiActivityGetNextRecord": unsafe extern "C" fn(*mut u8, usize, &mut *const u8) -> u32,
    dropped c"cuptiActivityGetNumDroppedRecords": unsafe extern "C" fn(Handle, u32, &mut usize) -> u32,
}

static CUPTI: OnceLock<Cupti> = OnceLock::new();

pub fn get() -> Option<&'static Cupti> {
    CUPTI.get()
}

impl Cupti {
    pub fn explain(&self, result: u32) -> Vec<u8> {
        let mut text = std::ptr::null();
        (self.result_string)(result, &mut text);
        // SAFETY: CUPTI gives a static string or leaves it null.
        unsafe { sys::bytes(text) }.to_vec()
    }
}

/// A process can hold only one CUPTI, so one that the program has loaded is the only choice.
fn candidates() -> Vec<PathBuf> {
    let loaded: Vec<PathBuf> = sys::binaries().into_iter().map(|binary| binary.path).collect();
    let is_named = |path: &Path, prefix: &str| {
        path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(prefix.as_bytes()))
    };
    let own = loaded.iter().find(|path| is_named(path, "libcupti.so")).cloned();
    if let Some(only) = own.or_else(|| Some(var_os(CUPTI_VARIABLE)?.into())) {
        return vec![only];
    }
    // Python's wheels put it beside the runtime, or in a package of its own.
    let runtimes = loaded.iter().filter(|path| is_named(path, "libcudart")).filter_map(|path| path.parent());
    let near = runtimes.flat_map(|folder| [folder.to_owned(), folder.join("../../cuda_cupti/lib")]);
    let search = var_os(SEARCH_VARIABLE).unwrap_or_default();
    let folders = near.chain([PathBuf::new()]).chain(split_paths(&search));
    folders.flat_map(|folder| NAMES.map(|name| folder.join(name))).collect()
}

/// Subscribes with the first CUPTI that the driver accepts. The error has the message of the first that it refused.
pub fn start(callback: Callback) -> Result<&'static Cupti, Option<Vec<u8>>> {
    let mut refusal = None;
    for mut cupti in candidates().iter().filter_map(|path| Cupti::load(Library::open(path)?)) {
        match (cupti.subscribe)(&mut cupti.subscriber, callback, 0) {
            0 => return Ok(CUPTI.get_or_init(|| cupti)),
            error => _ = refusal.get_or_insert_with(|| cupti.explain(error)),
        }
    }
    Err(refusal)
}
