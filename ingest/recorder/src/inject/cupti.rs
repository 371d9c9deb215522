//! Loads CUPTI, and declares the part of it that the recorder uses. That part is the same from CUDA 11.8 to 13.

use std::ffi::{c_char, c_void};
use std::ops::RangeInclusive;
use std::sync::OnceLock;

use super::search;
use super::sys::{self, Library};
use crate::format::Trouble;

pub const DRIVER: u32 = 1;
pub const RUNTIME: u32 = 2;
pub const RESOURCE: u32 = 3;

/// What `cuptiGetVersion` gives from CUDA 11.8 to 12.9, and for CUDA 13. Within a major version records only grow.
const KNOWN_VERSIONS: [RangeInclusive<u32>; 2] = [18..=99, 130_000..=139_999];

/// `CUpti_Activity`, with which every record begins.
#[repr(C)]
pub struct Activity {
    pub kind: u32,
}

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
    next_record c"cuptiActivityGetNextRecord": unsafe extern "C" fn(*mut u8, usize, &mut *const Activity) -> u32,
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

/// What to write into the log if no CUPTI serves.
type Refusal = (Trouble, Vec<u8>);

fn subscribe(library: Library, callback: Callback) -> Option<Result<Cupti, Refusal>> {
    let mut version = 0;
    // SAFETY: it is the type in CUPTI's header.
    (unsafe { library.symbol::<extern "C" fn(&mut u32) -> u32>(c"cuptiGetVersion")? })(&mut version);
    if !KNOWN_VERSIONS.iter().any(|known| known.contains(&version)) {
        return Some(Err((Trouble::UnknownCupti, version.to_string().into_bytes())));
    }
    let mut cupti = Cupti::load(library)?;
    Some(match (cupti.subscribe)(&mut cupti.subscriber, callback, 0) {
        0 => Ok(cupti),
        error => Err((Trouble::CuptiRefused, cupti.explain(error))),
    })
}

/// Subscribes with the first CUPTI that serves. The error is that of the first that does not.
pub fn start(callback: Callback) -> Result<&'static Cupti, Refusal> {
    let mut refusal = None;
    for answer in search::candidates().iter().filter_map(|path| subscribe(Library::open(path)?, callback)) {
        match answer {
            Ok(cupti) => return Ok(CUPTI.get_or_init(|| cupti)),
            Err(why) => _ = refusal.get_or_insert(why),
        }
    }
    Err(refusal.unwrap_or((Trouble::NoCupti, Vec::new())))
}
