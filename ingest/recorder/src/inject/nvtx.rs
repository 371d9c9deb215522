//! NVTX ranges. Each library has its own copy of NVTX, and each copy hands over its table of functions.

use std::collections::BTreeMap;
use std::ffi::{c_char, c_int};
use std::sync::Mutex;

use super::recorder;
use super::sys;
use crate::format::Record;

pub type GetExportTable = extern "C" fn(u32) -> Option<&'static Callbacks>;

#[repr(C)]
pub struct Callbacks {
    size: usize,
    functions_of: extern "C" fn(module: u32, slots: &mut *const *mut usize, count: &mut u32) -> c_int,
}

/// `nvtxEventAttributes_t`.
#[repr(C)]
struct Attributes {
    version: u16,
    size: u16,
    category: u32,
    colour: [u32; 2],
    payload_type: u32,
    payloads: u32,
    payload: *const Payload,
    message_type: u32,
    message: *const u8,
}

/// `nvtxPayloadData_t`.
#[repr(C)]
pub struct Payload {
    pub schema: u64,
    size: usize,
    bytes: *const u8,
}

impl Payload {
    /// At most so many of its first bytes.
    ///
    /// # Safety
    /// A caller of NVTX has just passed it.
    pub unsafe fn head(&self, most: usize) -> &[u8] {
        // A size of -1 stands for a string that ends with 0.
        let is_sized = !self.bytes.is_null() && self.size != usize::MAX;
        // SAFETY: the caller's promise.
        if is_sized { unsafe { std::slice::from_raw_parts(self.bytes, self.size.min(most)) } } else { &[] }
    }
}

/// What NVTX calls a handle: of a domain, or of a registered string. The null domain is the default one.
pub type Name = Option<&'static &'static [u8]>;

/// A payload that a schema describes, as NCCL's are.
const EXTENDED: u32 = 0xdfbd_0009;
pub const PAYLOAD_BYTES: usize = 32;

fn register(text: &[u8]) -> Name {
    static NAMES: Mutex<BTreeMap<&'static [u8], &'static &'static [u8]>> = Mutex::new(BTreeMap::new());
    let leak = || &*Box::leak(Box::new(&*text.to_vec().leak()));
    // The lock may be held for good in the child of a fork. Without it, a name is merely stored twice.
    let Ok(mut names) = NAMES.try_lock() else { return Some(leak()) };
    let name = names.get(text).copied().unwrap_or_else(leak);
    names.insert(name, name);
    Some(name)
}

/// # Safety
/// It is null, or a string of 32-bit characters that ends with 0.
unsafe fn wide(text: *const u32) -> Vec<u8> {
    // SAFETY: the caller's promise.
    let characters =
        (0..).map_while(|index| unsafe { text.as_ref().map(|_| *text.add(index)) }.filter(|&code| code != 0));
    characters.filter_map(char::from_u32).collect::<String>().into_bytes()
}

/// Returns the range's id, or for one that is pushed its depth.
pub fn open(domain: Name, text: &[u8], payload: &[u8], is_pushed: bool) -> i32 {
    let write = recorder::with(|recorder, local| {
        // A job of days can number its steps for ever.
        let plain = recorder
            .log
            .is_crowded()
            .then(|| text.iter().copied().filter(|byte| !byte.is_ascii_digit()).collect::<Vec<u8>>());
        let (domain, name) = (
            local.text(recorder, domain.map_or(b"", |name| name)),
            local.text(recorder, plain.as_deref().unwrap_or(text)),
        );
        let id = if is_pushed { 0 } else { recorder.new_id() };
        recorder.log.write(Record::Open { tid: local.tid, time: sys::now(), domain, name, id }, payload);
        let depth = local.depths.entry(domain).or_default();
        *depth += i32::from(is_pushed);
        if is_pushed { *depth - 1 } else { id as i32 }
    });
    write.unwrap_or(0)
}

pub fn close(domain: Name, id: u32) -> c_int {
    let write = recorder::with(|recorder, local| {
        let domain = local.text(recorder, domain.map_or(b"", |name| name));
        recorder.log.write(Record::Close { tid: local.tid, time: sys::now(), domain, id }, &[]);
        let depth = local.depths.entry(domain).or_default();
        let left = *depth - i32::from(id == 0);
        *depth = left.max(0);
        left
    });
    write.unwrap_or(0)
}

fn open_described(domain: Name, attributes: Option<&Attributes>, is_pushed: bool) -> i32 {
    let Some(range) = attributes.filter(|range| usize::from(range.size) >= size_of::<Attributes>()) else {
        return open(domain, b"", b"", is_pushed);
    };
    // SAFETY: the types in the attributes say what the pointers are.
    unsafe {
        let has_payload = domain.is_some_and(|name| *name == b"NCCL") && range.payload_type == EXTENDED;
        let payload = has_payload
            .then_some(range.payload)
            .and_then(|payload| payload.as_ref())
            .map_or(&[][..], |payload| payload.head(PAYLOAD_BYTES));
        match range.message_type {
            1 => open(domain, sys::bytes(range.message.cast()), payload, is_pushed),
            2 => open(domain, &wide(range.message.cast()), payload, is_pushed),
            3 => open(domain, range.message.cast::<&[u8]>().as_ref().map_or(b"", |text| text), payload, is_pushed),
            _ => open(domain, b"", payload, is_pushed),
        }
    }
}

/// NVTX's functions, each with its place in its module's table.
macro_rules! module {
    ($($slot:literal ($($argument:ident: $type:ty),*) -> $result:ty = $body:expr;)+) => {
        [$({
            #[allow(unused_unsafe, reason = "only those that take a string need it")]
            extern "C" fn function($($argument: $type),*) -> $result {
                // SAFETY: NVTX's callers pass strings as its header describes them.
                unsafe { $body }
            }
            ($slot, function as *const () as usize)
        }),+]
    };
}

pub(super) use module;

pub fn attach(tables: GetExportTable) -> Option<()> {
    const CALLBACKS: u32 = 1;
    const CORE: u32 = 1;
    const DOMAINS: u32 = 5;
    let core = module! {
        4 (range: Option<&Attributes>) -> u64 = open_described(None, range, false) as u64;
        5 (text: *const c_char) -> u64 = open(None, sys::bytes(text), b"", false) as u64;
        6 (text: *const u32) -> u64 = open(None, &wide(text), b"", false) as u64;
        7 (id: u64) -> () = _ = (id != 0).then(|| close(None, id as u32));
        8 (range: Option<&Attributes>) -> c_int = open_described(None, range, true);
        9 (text: *const c_char) -> c_int = open(None, sys::bytes(text), b"", true);
        10 (text: *const u32) -> c_int = open(None, &wide(text), b"", true);
        11 () -> c_int = close(None, 0);
    };
    let domains = module! {
        2 (domain: Name, range: Option<&Attributes>) -> u64 = open_described(domain, range, false) as u64;
        3 (domain: Name, id: u64) -> () = _ = (id != 0).then(|| close(domain, id as u32));
        4 (domain: Name, range: Option<&Attributes>) -> c_int = open_described(domain, range, true);
        5 (domain: Name) -> c_int = close(domain, 0);
        10 (_domain: Name, text: *const c_char) -> Name = register(sys::bytes(text));
        11 (_domain: Name, text: *const u32) -> Name = register(&wide(text));
        12 (text: *const c_char) -> Name = register(sys::bytes(text));
        13 (text: *const u32) -> Name = register(&wide(text));
    };
    let callbacks = tables(CALLBACKS).filter(|callbacks| callbacks.size >= size_of::<Callbacks>())?;
    for (module, functions) in [(CORE, core), (DOMAINS, domains)] {
        let (mut slots, mut count) = (std::ptr::null(), 0);
        if (callbacks.functions_of)(module, &mut slots, &mut count) != 0 {
            for (slot, function) in functions.into_iter().filter(|&(slot, _)| slot < count as usize) {
                // SAFETY: the table has `count` entries, each null or the address of a function pointer.
                unsafe { (*slots.add(slot)).as_mut() }.into_iter().for_each(|place| *place = function);
            }
        }
    }
    Some(())
}
