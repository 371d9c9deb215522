//! A dump is an ELF file whose sections are tables. Each names its parent's section and row.

use std::cell::Cell;
use std::fs::File;

use object::elf::{FileHeader64, SectionHeader64};
use object::read::elf::{FileHeader, SectionHeader};
use object::{LittleEndian as Le, ReadCache, ReadRef};

use crate::Cause;

/// A full GPU of today has 850,000.
const MOST_SECTIONS: u64 = 16_000_000;
const LARGEST_CUBIN: u64 = 512 << 20;
/// Of all tables and cubins that are read.
const MOST_BYTES: u64 = 2 << 30;

/// A section's type, less 0x80000000.
#[derive(Clone, Copy)]
pub(super) enum Table {
    Cubin = 7,
    Callers = 8,
    Devices = 9,
    Sms = 11,
    Grids = 12,
    Blocks = 13,
    Warps = 14,
    Threads = 15,
    Modules = 16,
    Meta = 22,
}

/// A section and a row.
pub(super) type Place = (usize, usize);

/// Newer drivers add fields at a row's end, so a field that a row lacks reads as 0.
#[derive(Clone, Copy)]
pub(super) struct Row<'a> {
    bytes: &'a [u8],
    pub place: Place,
    pub parent: Place,
}

impl Row<'_> {
    pub(super) fn narrow(&self, at: usize) -> u32 {
        self.bytes.get(at..).and_then(<[u8]>::first_chunk).map_or(0, |bytes| u32::from_le_bytes(*bytes))
    }

    pub(super) fn wide(&self, at: usize) -> u64 {
        u64::from(self.narrow(at)) | u64::from(self.narrow(at + 4)) << 32
    }

    pub(super) fn three(&self, at: usize) -> [u32; 3] {
        [0, 4, 8].map(|offset| self.narrow(at + offset))
    }
}

pub(super) struct Sections<'a> {
    file: &'a ReadCache<File>,
    headers: &'a [SectionHeader64<Le>],
    names: usize,
    read: Cell<u64>,
}

pub(super) fn broken(what: impl ToString) -> Cause {
    Cause::BrokenDump(what.to_string())
}

fn within(amount: u64, limit: u64, what: &str) -> Result<(), Cause> {
    if amount > limit { Err(Cause::DumpTooLarge { what: format!("{amount} {what}"), limit }) } else { Ok(()) }
}

impl<'a> Sections<'a> {
    pub(super) fn new(file: &'a ReadCache<File>) -> Result<Self, Cause> {
        let no_list = || broken("its list of sections is missing");
        let header = FileHeader64::<Le>::parse(file).map_err(|_| broken("its header is malformed"))?;
        within(header.shnum(Le, file).map_err(|_| no_list())? as u64, MOST_SECTIONS, "sections")?;
        let headers = header.section_headers(Le, file).map_err(|_| no_list())?;
        let names = header.shstrndx(Le, file).map_err(|_| no_list())? as usize;
        let sections = Self { file, headers, names, read: Cell::new(0) };
        let has = |table: Table| sections.of(table).next().is_some();
        if has(Table::Devices) { Ok(sections) } else { Err(broken("it lists no GPU")) }
    }

    /// The sections of a type, each with its parent.
    pub(super) fn of(&self, table: Table) -> impl Iterator<Item = (usize, Place)> {
        let own = self
            .headers
            .iter()
            .enumerate()
            .filter(move |(_, header)| header.sh_type(Le).0 == 0x8000_0000 + table as u32);
        own.map(|(section, header)| (section, (header.sh_link(Le) as usize, header.sh_info(Le) as usize)))
    }

    fn bytes(&self, section: usize) -> Result<&'a [u8], Cause> {
        let (offset, size) = (self.headers[section].sh_offset(Le), self.headers[section].sh_size(Le));
        if offset.checked_add(size).is_none_or(|end| Ok(end) > self.file.len()) {
            return Err(broken("a section lies beyond the file's end"));
        }
        self.read.set(self.read.get() + size);
        within(self.read.get(), MOST_BYTES, "or more bytes of tables and code")?;
        self.file.read_bytes_at(offset, size).map_err(|()| broken("a section cannot be read"))
    }

    pub(super) fn cubin(&self, section: usize) -> Result<&'a [u8], Cause> {
        within(self.headers[section].sh_size(Le), LARGEST_CUBIN, "bytes in one cubin")?;
        self.bytes(section)
    }

    pub(super) fn each_row(&self, table: Table, mut visit: impl FnMut(Row<'a>)) -> Result<(), Cause> {
        for (section, parent) in self.of(table).filter(|&(section, _)| self.headers[section].sh_size(Le) > 0) {
            let (bytes, step) = (self.bytes(section)?, self.headers[section].sh_entsize(Le) as usize);
            let step = if matches!(table, Table::Meta) { bytes.len() } else { step };
            if step < 8 || bytes.len() % step != 0 {
                return Err(broken("a table's rows have an impossible size"));
            }
            bytes.chunks(step).enumerate().for_each(|(row, bytes)| visit(Row { bytes, place: (section, row), parent }));
        }
        Ok(())
    }

    /// From the string table that does not hold the sections' names.
    pub(super) fn strings(&self) -> Result<&'a [u8], Cause> {
        let is_strings =
            |&section: &usize| section != self.names && self.headers[section].sh_type(Le) == object::elf::SHT_STRTAB;
        (0..self.headers.len()).rfind(is_strings).map_or(Ok(&[]), |section| self.bytes(section))
    }
}
