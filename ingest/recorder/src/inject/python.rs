//! The calling thread's Python stack, read without Python's lock.
//!
//! PyTorch releases the lock before it calls CUDA, and taking it back can cost milliseconds. A thread's own frames
//! cannot change while it is inside a call, and each keeps its code object alive, so they are read as plain memory.

use std::ffi::{c_char, c_int};
use std::hash::Hasher;
use std::sync::OnceLock;

use super::profilers;
use super::recorder::{Local, Quick, Recorder};
use super::sys::{self, Library, read};
use crate::format::{Record, Trouble};

const MOST_FRAMES: usize = 128;

type Pointer = *const u8;

/// How a frame says which instruction it is at.
#[derive(Clone, Copy)]
enum Position {
    /// By its number, at this offset. An instruction has `bytes` of those units.
    Number { at: usize, bytes: i32 },
    /// By its address, at this offset. The instructions begin at `first` in the code object.
    Address { at: usize, first: usize },
}

/// Offsets within CPython's structs, from its headers.
#[derive(Clone, Copy)]
struct Layout {
    /// Pointers to follow from the thread's state to its innermost frame.
    to_frame: &'static [usize],
    caller: usize,
    code: usize,
    position: Position,
    /// Of a byte that is 3 or more in the interpreter's own frames.
    owner: Option<usize>,
    function: usize,
    file: usize,
    first_line: usize,
    /// Where the characters of an ASCII string begin, and those of any other.
    characters: [usize; 2],
}

fn layout(minor: u32) -> Option<Layout> {
    let old = Layout {
        to_frame: &[24],
        caller: 24,
        code: 32,
        position: Position::Number { at: 104, bytes: 1 },
        owner: None,
        function: 112,
        file: 104,
        first_line: 40,
        characters: [48, 72],
    };
    let address = |first: usize| Position::Address { at: 56, first };
    let new = Layout {
        to_frame: &[72],
        caller: 8,
        code: 0,
        position: address(200),
        owner: Some(70),
        function: 128,
        file: 112,
        first_line: 68,
        characters: [40, 56],
    };
    Some(match minor {
        8 | 9 => old,
        10 => Layout { position: Position::Number { at: 96, bytes: 2 }, ..old },
        11 => Layout {
            to_frame: &[56, 8],
            caller: 48,
            position: address(184),
            function: 128,
            file: 112,
            first_line: 72,
            ..old
        },
        12 => Layout { to_frame: &[56, 0], position: address(192), ..new },
        13 => new,
        14 | 15 => Layout { position: address(208), owner: Some(74), ..new },
        _ => return None,
    })
}

struct Python {
    layout: Layout,
    is_running: extern "C" fn() -> c_int,
    thread_state: extern "C" fn() -> Pointer,
    line_at: unsafe extern "C" fn(Pointer, c_int) -> c_int,
    code_type: usize,
}

impl Python {
    fn find(recorder: &Recorder) -> Option<Self> {
        let program = Library::PROGRAM;
        // SAFETY: each type is that of Python's header, and the version is a static string.
        unsafe {
            let version = String::from_utf8_lossy(sys::bytes(program
                .symbol::<extern "C" fn() -> *const c_char>(c"Py_GetVersion")?(
            )));
            let number = version.split(' ').next().unwrap_or_default();
            let minor = number.strip_prefix("3.").and_then(|rest| rest.split('.').next()?.parse().ok());
            // Builds without the lock, and those that trace references, lay every object out differently.
            let is_odd =
                version.contains("free-threading") || program.symbol::<Pointer>(c"_Py_PrintReferences").is_some();
            let Some(layout) = minor.filter(|_| !is_odd).and_then(layout) else {
                let build = if is_odd { " in this kind of build" } else { "" };
                recorder.complain(Trouble::UnknownPython, format!("{number}{build}").as_bytes());
                return None;
            };
            Some(Self {
                layout,
                is_running: program.symbol(c"Py_IsInitialized")?,
                thread_state: program.symbol(c"PyGILState_GetThisThreadState")?,
                line_at: program.symbol(c"PyCode_Addr2Line")?,
                code_type: program.symbol(c"PyCode_Type")?,
            })
        }
    }

    /// The code object of each of this thread's frames, with the offset of its instruction, from the innermost.
    fn frames(&self) -> impl Iterator<Item = (Pointer, c_int)> {
        const TYPE_AT: usize = 8;
        let Layout { to_frame, caller, code, position, owner, .. } = self.layout;
        let follow = |base: Pointer, at: usize| {
            // SAFETY: the base is a live struct of this thread's, with a pointer there. Python 3.14 tags the low bits.
            Some(unsafe { read::<Pointer>(base, at) }.map_addr(|address| address & !3)).filter(|next| !next.is_null())
        };
        let state = ((self.is_running)() != 0).then(|| (self.thread_state)()).filter(|state| !state.is_null());
        let innermost = state.and_then(|state| to_frame.iter().try_fold(state, |base, &at| follow(base, at)));
        // SAFETY: the frame is live, and what it runs is checked to be a code object before that is read further.
        let describe = move |frame: Pointer| unsafe {
            owner.is_none_or(|at| read::<u8>(frame, at) < 3).then_some(())?;
            let code = follow(frame, code).filter(|&code| read::<usize>(code, TYPE_AT) == self.code_type)?;
            let offset = match position {
                Position::Number { at, bytes } => read::<i32>(frame, at).wrapping_mul(bytes),
                Position::Address { at, first } => read::<usize>(frame, at).wrapping_sub(code as usize + first) as i32,
            };
            Some((code, offset))
        };
        std::iter::successors(innermost, move |&frame| follow(frame, caller)).take(MOST_FRAMES).filter_map(describe)
    }

    /// # Safety
    /// It is a live string object.
    unsafe fn text(&self, string: Pointer) -> String {
        const LENGTH_AT: usize = 16;
        const STATE_AT: usize = 32;
        // SAFETY: a compact string has its characters straight after its header.
        unsafe {
            let state: u8 = read(string, STATE_AT);
            let (width, is_compact, is_ascii) = (state >> 2 & 7, state & 0x20 != 0, state & 0x40 != 0);
            let first = self.layout.characters[usize::from(!is_ascii)];
            let character = |index: usize| match width {
                1 => read::<u8>(string, first + index).into(),
                2 => read::<u16>(string, first + 2 * index).into(),
                _ => read::<u32>(string, first + 4 * index),
            };
            let length = if is_compact { read(string, LENGTH_AT) } else { 0 };
            (0..length).map(|index| char::from_u32(character(index)).unwrap_or('?')).collect()
        }
    }
}

/// None if the thread runs no Python.
pub fn stack(recorder: &Recorder, local: &mut Local) -> Option<u32> {
    static PYTHON: OnceLock<Option<Python>> = OnceLock::new();
    // Looking a symbol up takes the loader's lock, so no other thread may be made to wait for the result.
    let python = PYTHON.get().unwrap_or_else(|| {
        let found = Python::find(recorder);
        PYTHON.get_or_init(|| found)
    });
    let (python, mut hash) = (python.as_ref()?, Quick::default());
    let Layout { function, file, first_line, .. } = python.layout;
    python.frames().next()?;
    for (code, offset) in python.frames() {
        // SAFETY: it is a live code object. One that is freed leaves its address to another, so more tells them apart.
        let (file, line) = unsafe { (read::<u64>(code, file), read::<u32>(code, first_line)) };
        hash.write_u64(code as u64 ^ file << 20);
        hash.write_u64(u64::from(line) << 32 | u64::from(offset as u32));
    }
    let describe = |local: &mut Local| {
        // SAFETY: it is a live code object, whose names and line table never change.
        let frame = |(code, offset): (Pointer, c_int)| unsafe {
            let names = [function, file].map(|at| python.text(read(code, at)));
            profilers::notice(recorder, &names[0], &names[1]);
            let [function, file] = names.map(|name| local.text(recorder, name.as_bytes()));
            [function, file, (python.line_at)(code, offset).max(0) as u32]
        };
        python.frames().flat_map(frame).collect()
    };
    Some(local.stack(recorder, hash.finish(), |id| Record::PythonStack { id }, describe))
}
