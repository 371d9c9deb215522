//! A module's code, whose addresses the driver has already made those of the GPU.

use object::{Object, ObjectSection, ObjectSymbol, SymbolKind};

use super::lines::Lines;
use super::sections::broken;
use crate::{Cause, Frame, symbols};

/// From Volta on, an instruction has 16 bytes, and its operation in the low 9 bits.
pub(super) const INSTRUCTION: u64 = 16;
const BARRIER: u16 = 0x11d;
const CONVERGE: u16 = 0x141;
const WARP_SYNC: u16 = 0x148;

struct Function<'a> {
    start: u64,
    size: u64,
    name: &'a str,
    /// From its start, if it begins its section.
    code: &'a [u8],
}

#[derive(Default)]
pub(super) struct Cubin<'a> {
    /// By start.
    functions: Vec<Function<'a>>,
    lines: Lines,
}

impl<'a> Cubin<'a> {
    pub(super) fn parse(image: &'a [u8]) -> Result<Self, Cause> {
        let file = object::File::parse(image).map_err(|_| broken("a kernel's code is malformed"))?;
        let function = |symbol: object::Symbol<'a, '_>| {
            let section = file.section_by_index(symbol.section_index()?).ok()?;
            let code = section.data().ok().filter(|code| code.len() as u64 == symbol.size()).unwrap_or_default();
            Some(Function { start: symbol.address(), size: symbol.size(), name: symbol.name().ok()?, code })
        };
        let mut functions: Vec<_> =
            file.symbols().filter(|symbol| symbol.kind() == SymbolKind::Text).filter_map(function).collect();
        functions.sort_by_key(|function| (function.start, std::cmp::Reverse(function.size)));
        let section =
            |name: &str| file.section_by_name(name).and_then(|section| section.data().ok()).unwrap_or_default();
        Ok(Self { functions, lines: Lines::parse(section(".debug_line"), section(".debug_str")) })
    }

    /// The functions that hold an address, from the innermost. One that is not inlined lies within its kernel.
    fn holding(&self, address: u64) -> impl Iterator<Item = &Function<'a>> {
        let earlier = &self.functions[..self.functions.partition_point(|function| function.start <= address)];
        earlier.iter().rev().take(1024).filter(move |function| address - function.start < function.size)
    }

    pub(super) fn function_at(&self, address: u64) -> Option<&'a str> {
        // The copy of a function within a kernel is named `$kernel$function`.
        self.holding(address).next().and_then(|function| function.name.rsplit('$').next())
    }

    /// From the innermost inlined function. Empty for an address of another module.
    pub(super) fn frames_at(&self, address: u64) -> Vec<Frame> {
        let Some(function) = self.function_at(address) else { return Vec::new() };
        let mut frames = self.lines.frames_at(address);
        frames.extend(frames.is_empty().then(|| Frame { function: String::new(), file: String::new(), line: None }));
        for frame in &mut frames {
            frame.function = symbols::kernel(if frame.function.is_empty() { function } else { &frame.function }).name;
        }
        frames
    }

    fn operation(&self, address: u64) -> Option<u16> {
        let bytes =
            self.holding(address).find_map(|function| function.code.get((address - function.start) as usize..))?;
        Some(u16::from_le_bytes(*bytes.first_chunk()?) & 0x1ff)
    }

    /// The barrier at which a thread with this address waits. A warp that waits for its block has passed the
    /// instruction, and threads that wait for their warp stand at it.
    pub(super) fn barrier(&self, address: u64) -> Option<u64> {
        let passed = Some(address.wrapping_sub(INSTRUCTION)).filter(|&before| self.operation(before) == Some(BARRIER));
        passed.or_else(|| matches!(self.operation(address), Some(CONVERGE | WARP_SYNC)).then_some(address))
    }
}
