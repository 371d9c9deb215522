//! Ranges that are opened through NVTX's payload extension. Their name is a field of a struct that a schema describes.

use std::collections::BTreeMap;
use std::ffi::{c_char, c_int};
use std::sync::RwLock;

use super::nvtx::{Name, PAYLOAD_BYTES, Payload, close, module, open};
use super::sys;

/// `nvtxExtModuleInfo_t`.
#[repr(C)]
pub struct Module {
    version: u16,
    size: u16,
    id: u16,
    compatible_with: u16,
    count: usize,
    segments: *const Segment,
}

/// `nvtxExtModuleSegment_t`.
#[repr(C)]
struct Segment {
    id: usize,
    count: usize,
    slots: *mut usize,
}

/// `nvtxPayloadSchemaAttr_t`. Only the fields in its mask are set.
#[repr(C)]
struct Schema {
    mask: u64,
    name: *const c_char,
    kind: u64,
    flags: u64,
    entries: *const Entry,
    count: usize,
    static_size: usize,
    alignment: usize,
    id: u64,
}

/// `nvtxPayloadSchemaEntry_t`.
#[repr(C)]
struct Entry {
    flags: u64,
    kind: u64,
    name: *const c_char,
    description: *const c_char,
    length: u64,
    offset: usize,
    semantics: usize,
    reserved: usize,
}

/// Where a range's name is.
enum Message {
    /// At these offsets of the payload: the address of a string, a registered string, or so many characters.
    Pointer(usize),
    Registered(usize),
    Inline(usize, usize),
    /// The schema has none that can be found safely, so its own name stands in.
    Fixed(Vec<u8>),
}

/// By the domain's address and the schema's id.
static MESSAGES: RwLock<BTreeMap<(usize, u64), Message>> = RwLock::new(BTreeMap::new());

fn key(domain: Name, schema: u64) -> (usize, u64) {
    (domain.map_or(0, |name| name.as_ptr() as usize), schema)
}

fn message((place, entry): (usize, &Entry)) -> Option<Message> {
    const MESSAGE: u64 = 1 << 10;
    const POINTER: u64 = 1 << 1;
    const RELATIVE: u64 = 3 << 2;
    const STRINGS: [u64; 2] = [75, 76];
    const REGISTERED: u64 = 80;
    // An offset that is left out follows from the sizes of all fields before it.
    (entry.flags & (MESSAGE | RELATIVE) == MESSAGE && (place == 0 || entry.offset > 0)).then_some(())?;
    match (STRINGS.contains(&entry.kind), entry.flags & POINTER != 0, entry.length) {
        (true, true, 0) => Some(Message::Pointer(entry.offset)),
        (true, false, length @ 1..) => Some(Message::Inline(entry.offset, length as usize)),
        (false, false, 0) if entry.kind == REGISTERED => Some(Message::Registered(entry.offset)),
        _ => None,
    }
}

/// # Safety
/// A caller of NVTX has just passed the schema.
unsafe fn register(domain: Name, schema: &Schema) -> u64 {
    const FIRST_DYNAMIC_ID: u64 = 1 << 32;
    let [has_name, has_entries, has_count, has_id] = [1, 4, 5, 8].map(|bit| schema.mask >> bit & 1 == 1);
    // SAFETY: the caller's promise, and the mask's.
    let found = unsafe {
        let is_listed = has_entries && has_count && !schema.entries.is_null();
        let entries = if is_listed { std::slice::from_raw_parts(schema.entries, schema.count) } else { &[] };
        let name = || Message::Fixed(if has_name { sys::bytes(schema.name) } else { b"" }.to_vec());
        entries.iter().enumerate().find_map(message).unwrap_or_else(name)
    };
    // The lock may be held for good in the child of a fork. Without it, the ranges merely have no name.
    let mut messages = MESSAGES.try_write().ok();
    let count = messages.as_ref().map_or(0, |messages| messages.len() as u64);
    let id = if has_id && schema.id != 0 { schema.id } else { FIRST_DYNAMIC_ID + count };
    if let Some(messages) = &mut messages {
        messages.insert(key(domain, id), found);
    }
    id
}

/// # Safety
/// A caller of NVTX has just passed so many payloads.
unsafe fn open_with(domain: Name, payloads: *const Payload, count: usize, is_pushed: bool) -> i32 {
    // SAFETY: the caller's promise, and the schema's of what the payload holds.
    unsafe {
        let (payloads, messages) = (
            if payloads.is_null() { &[] } else { std::slice::from_raw_parts(payloads, count) },
            MESSAGES.try_read().ok(),
        );
        let name_in = |payload: &Payload| {
            let field = |offset: usize, size: usize| payload.head(offset.saturating_add(size)).get(offset..);
            let address = |offset: usize| Some(usize::from_ne_bytes(field(offset, 8)?.try_into().ok()?));
            Some(match *messages.as_ref()?.get(&key(domain, payload.schema))? {
                Message::Pointer(offset) => sys::bytes(address(offset)? as *const c_char).to_vec(),
                Message::Registered(offset) => (address(offset)? as *const &[u8]).as_ref()?.to_vec(),
                Message::Inline(offset, length) => field(offset, length)?.split(|&byte| byte == 0).next()?.to_vec(),
                Message::Fixed(ref name) => name.clone(),
            })
        };
        let name = payloads.iter().filter_map(name_in).find(|name| !name.is_empty()).unwrap_or_default();
        let of_nccl = payloads.first().filter(|_| domain.is_some_and(|name| *name == b"NCCL"));
        open(domain, &name, of_nccl.map_or(&[], |payload| payload.head(PAYLOAD_BYTES)), is_pushed)
    }
}

pub fn attach(module: &Module) -> Option<()> {
    const PAYLOAD_MODULE: u16 = 2;
    const COMPATIBLE_MAJOR: u16 = 1;
    let functions = module! {
        0 (domain: Name, schema: Option<&Schema>) -> u64 = schema.map_or(0, |schema| register(domain, schema));
        3 (domain: Name, all: *const Payload, count: usize) -> c_int = open_with(domain, all, count, true);
        4 (domain: Name) -> c_int = close(domain, 0);
        5 (domain: Name, all: *const Payload, count: usize) -> u64 = open_with(domain, all, count, false) as u64;
        6 (domain: Name, id: u64) -> () = _ = (id != 0).then(|| close(domain, id as u32));
        7 () -> u8 = 1;
    };
    (module.id == PAYLOAD_MODULE && module.compatible_with >> 8 == COMPATIBLE_MAJOR && module.count > 0)
        .then_some(())?;
    // SAFETY: the module has a first segment, with `count` slots.
    unsafe {
        let segment = module.segments.as_ref()?;
        let wanted = functions.into_iter().filter(|&(slot, _)| slot < segment.count);
        wanted.for_each(|(slot, function)| *segment.slots.add(slot) = function);
    }
    Some(())
}
