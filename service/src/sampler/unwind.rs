//! From a copy of a native stack to its frames, with framehop. It is for x86 only.

use std::fs::File;
use std::ops::Range;
use std::time::{Duration, Instant};

use framehop::x86_64::{CacheX86_64, UnwindRegsX86_64, UnwinderX86_64};
use framehop::{ExplicitModuleSectionInfo, FrameAddress, Module, Unwinder as _};
use object::{Object, ObjectSection, ObjectSegment, ReadCache};

use super::process::Frame;

const MOST_FRAMES: usize = 64;
/// So many places are tried for an unknown frame pointer.
const MOST_GUESSES: usize = 16;

struct Code {
    addresses: Range<u64>,
    path: String,
    offset: u64,
    /// What its addresses are shifted by, once it has been read.
    base: Option<u64>,
}

pub(super) struct Unwinder {
    pid: u32,
    code: Vec<Code>,
    listed: Option<Instant>,
    tables: UnwinderX86_64<Vec<u8>>,
    cache: CacheX86_64,
}

fn load(code: &Code) -> Option<(u64, Module<Vec<u8>>)> {
    let data = ReadCache::new(File::open(&code.path).ok()?);
    let file = object::File::parse(&data).ok()?;
    let holds = |(offset, size): (u64, u64)| (offset & !0xfff..offset + size).contains(&code.offset);
    let segment = file.segments().filter(|segment| holds(segment.file_range())).last()?;
    let base = code
        .addresses
        .start
        .wrapping_sub(code.offset)
        .wrapping_add(segment.file_range().0)
        .wrapping_sub(segment.address());
    let range =
        |name: &str| file.section_by_name(name).map(|section| section.address()..section.address() + section.size());
    let bytes = |name: &str| Some(file.section_by_name(name)?.data().ok()?.to_vec());
    let sections = ExplicitModuleSectionInfo {
        text_svma: range(".text"),
        got_svma: range(".got"),
        eh_frame_svma: range(".eh_frame"),
        eh_frame: bytes(".eh_frame"),
        eh_frame_hdr_svma: range(".eh_frame_hdr"),
        eh_frame_hdr: bytes(".eh_frame_hdr"),
        ..Default::default()
    };
    Some((base, Module::new(code.path.clone(), code.addresses.clone(), base, sections)))
}

impl Unwinder {
    pub(super) fn new(pid: u32) -> Self {
        Self { pid, code: Vec::new(), listed: None, tables: UnwinderX86_64::new(), cache: CacheX86_64::new() }
    }

    fn place(&self, address: u64) -> Option<usize> {
        self.code.iter().position(|code| code.addresses.contains(&address))
    }

    /// Reads the binary that holds an address, if that is new.
    fn frame(&mut self, address: u64) -> Option<Frame> {
        if self.place(address).is_none()
            && self.listed.is_none_or(|listed| listed.elapsed() > Duration::from_millis(100))
        {
            self.listed = Some(Instant::now());
            for map in proc_maps::get_process_maps(self.pid as i32).ok()?.iter().filter(|map| map.is_exec()) {
                let (start, path) =
                    (map.start() as u64, map.filename().unwrap_or("[code]".as_ref()).to_string_lossy().into());
                let new =
                    Code { addresses: start..start + map.size() as u64, path, offset: map.offset as u64, base: None };
                self.code.extend(self.place(start).is_none().then_some(new));
            }
        }
        let place = self.place(address)?;
        let code = &mut self.code[place];
        if code.base.is_none() {
            let (base, module) = load(code).unzip();
            module.into_iter().for_each(|module| self.tables.add_module(module));
            code.base = base.or(Some(code.addresses.start));
        }
        Some(Frame { function: String::new(), file: code.path.clone(), line: address.wrapping_sub(code.base?) as u32 })
    }

    /// Also says whether it came to the outermost frame.
    fn walk(&mut self, mut registers: UnwindRegsX86_64, words: &[u64]) -> (Vec<Frame>, bool) {
        let (pointer, mut frames) = (registers.sp(), Vec::new());
        let mut read = |at: u64| words.get((at.wrapping_sub(pointer) / 8) as usize).copied().ok_or(());
        let mut address = FrameAddress::from_instruction_pointer(registers.ip());
        while let Some(frame) = self.frame(address.address_for_lookup()).filter(|_| frames.len() < MOST_FRAMES) {
            frames.push(frame);
            match self.tables.unwind_frame(address, &mut registers, &mut self.cache, &mut read) {
                Ok(Some(caller)) if let Some(caller) = FrameAddress::from_return_address(caller) => address = caller,
                end => return (frames, end.is_ok()),
            }
        }
        (frames, false)
    }

    /// /proc does not give the frame pointer. Where a frame needs it, each word before a return address is tried.
    pub(super) fn unwind(&mut self, instruction: u64, pointer: u64, frame: Option<u64>, stack: &[u8]) -> Vec<Frame> {
        if !cfg!(target_arch = "x86_64") {
            return Vec::new();
        }
        let words: Vec<u64> = stack.as_chunks().0.iter().map(|word| u64::from_ne_bytes(*word)).collect();
        let from = |frame: u64| UnwindRegsX86_64::new(instruction, pointer, frame);
        let (frames, is_whole) = self.walk(from(frame.unwrap_or(1)), &words);
        if is_whole || frame.is_some() {
            return frames;
        }
        let is_return = |&at: &usize| self.place(words[at]).is_some();
        let guesses: Vec<usize> = (1..words.len()).filter(is_return).take(MOST_GUESSES).collect();
        let mut tried = guesses.into_iter().map(|at| self.walk(from(pointer + 8 * (at as u64 - 1)), &words));
        tried.find(|(all, is_whole)| *is_whole && all.len() > frames.len()).map_or(frames, |(all, _)| all)
    }
}
