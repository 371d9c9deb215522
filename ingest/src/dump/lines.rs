//! A cubin's line table. NVIDIA extends DWARF's with the caller of each inlined row, which gimli's own rows leave out.

use std::ops::Range;

use gimli::{DebugLine, DebugLineOffset, DebugStr, DebugStrOffset, EndianSlice, LineInstruction, LittleEndian, Reader};

use crate::Frame;

/// Its operands are the caller's row, from 1 within the sequence or 0 for none, and the inlined function's name.
const INLINED: u8 = 0x90;
const DEEPEST: usize = 32;

type Bytes<'a> = EndianSlice<'a, LittleEndian>;

#[derive(Clone, Copy, Default)]
struct Row {
    address: u64,
    /// Both index `Lines::names`.
    file: Option<usize>,
    function: Option<usize>,
    line: u64,
    caller: Option<usize>,
}

#[derive(Default)]
pub(super) struct Lines {
    rows: Vec<Row>,
    /// The addresses and the rows of each sequence, by first address.
    sequences: Vec<(Range<u64>, Range<usize>)>,
    names: Vec<String>,
}

impl Lines {
    /// What is malformed costs only the lines from there on.
    pub(super) fn parse(table: &[u8], strings: &[u8]) -> Self {
        let (mut lines, mut offset) = (Self::default(), 0);
        while let Ok(length) =
            lines.add_program(DebugLine::new(table, LittleEndian), offset, DebugStr::new(strings, LittleEndian))
        {
            offset += length;
        }
        lines.sequences.sort_by_key(|(addresses, _)| addresses.start);
        lines
    }

    fn name(&mut self, name: String) -> usize {
        self.names.push(name);
        self.names.len() - 1
    }

    /// Returns the program's length.
    fn add_program(
        &mut self,
        table: DebugLine<Bytes>,
        offset: usize,
        strings: DebugStr<Bytes>,
    ) -> gimli::Result<usize> {
        let program = table.program(DebugLineOffset(offset), 8, None, None)?;
        let header = program.header();
        let text = |value: gimli::AttributeValue<Bytes>| {
            value.string_value(&strings).map(|text| text.to_string_lossy().into_owned())
        };
        let path = |file: &gimli::FileEntry<Bytes>| {
            let folder = file.directory(header).and_then(text).unwrap_or_default();
            std::path::Path::new(&folder)
                .join(text(file.path_name()).unwrap_or_default())
                .to_string_lossy()
                .into_owned()
        };
        let files: Vec<usize> = header.file_names().iter().map(|file| self.name(path(file))).collect();
        let file = |number: u64| files.get((number as usize).wrapping_sub(usize::from(header.version() < 5))).copied();
        let (step, range) = (u64::from(header.minimum_instruction_length()), header.line_range());
        let fresh = Row { file: file(1), line: 1, ..Row::default() };
        let (mut row, mut first, mut functions) = (fresh, self.rows.len(), rustc_hash::FxHashMap::default());
        let mut instructions = header.instructions();
        while let Some(instruction) = instructions.next_instruction(header)? {
            let advance = |row: &mut Row, steps: u64| row.address = row.address.wrapping_add(steps.wrapping_mul(step));
            match instruction {
                LineInstruction::Special(code) => {
                    let code = code - header.opcode_base();
                    advance(&mut row, (code / range).into());
                    row.line = row.line.wrapping_add_signed(i64::from(header.line_base()) + i64::from(code % range));
                    self.rows.push(row);
                }
                LineInstruction::Copy => self.rows.push(row),
                LineInstruction::AdvancePc(steps) => advance(&mut row, steps),
                LineInstruction::ConstAddPc => advance(&mut row, ((255 - header.opcode_base()) / range).into()),
                LineInstruction::FixedAddPc(bytes) => row.address = row.address.wrapping_add(bytes.into()),
                LineInstruction::AdvanceLine(lines) => row.line = row.line.wrapping_add_signed(lines),
                LineInstruction::SetAddress(address) => row.address = address,
                LineInstruction::SetFile(number) => row.file = file(number),
                LineInstruction::UnknownExtended(gimli::DwLne(INLINED), mut operands) => {
                    let (caller, name) = (operands.read_uleb128()? as usize, operands.read_uleb128()? as usize);
                    row.caller = caller.checked_sub(1).and_then(|caller| caller.checked_add(first));
                    let spelled =
                        || strings.get_str(DebugStrOffset(name)).map(|name| name.to_string_lossy().into_owned());
                    row.function = row
                        .caller
                        .map(|_| *functions.entry(name).or_insert_with(|| self.name(spelled().unwrap_or_default())));
                }
                LineInstruction::EndSequence => {
                    let start = self.rows.get(first).map_or(row.address, |first| first.address);
                    self.sequences.push((start..row.address, first..self.rows.len()));
                    (row, first) = (fresh, self.rows.len());
                }
                _ => {}
            }
        }
        Ok(header.unit_length() + usize::from(header.format().initial_length_size()))
    }

    /// From the innermost. The function of the outermost, which is not inlined, is empty.
    pub(super) fn frames_at(&self, address: u64) -> Vec<Frame> {
        let earlier = &self.sequences[..self.sequences.partition_point(|(addresses, _)| addresses.start <= address)];
        let sequence = earlier.iter().rev().take(1024).find(|(addresses, _)| addresses.contains(&address));
        let rows = sequence.map_or(&[][..], |(_, rows)| &self.rows[rows.clone()]);
        let innermost = rows[..rows.partition_point(|row| row.address <= address)].last();
        let name = |index: Option<usize>| index.map_or(String::new(), |index| self.names[index].clone());
        let frame = |row: &Row| Frame {
            function: name(row.function),
            file: name(row.file),
            line: row.line.try_into().ok().filter(|&line| line > 0),
        };
        std::iter::successors(innermost, |row| self.rows.get(row.caller?)).take(DEEPEST).map(frame).collect()
    }
}
