//! The memory of another process, and the programs and libraries that are loaded into it.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use object::NativeEndian;
use object::elf::{FileHeader64, PT_GNU_EH_FRAME, PT_LOAD};
use object::read::elf::{FileHeader, ProgramHeader};

/// More than the unwinding tables of the largest libraries.
const MOST_READ: u64 = 256 << 20;
/// The headers of a loaded file lie in its first page.
const HEADER_BYTES: u64 = 4096;

struct Mapping {
    addresses: Range<u64>,
    is_writable: bool,
    is_code: bool,
    offset: u64,
    path: PathBuf,
}

pub struct Memory {
    file: File,
    /// In rising order.
    mappings: Vec<Mapping>,
}

/// A loaded program or library.
pub struct Object {
    pub path: PathBuf,
    /// What the loader has added to the addresses in the file.
    pub bias: u64,
    segments: Vec<Range<u64>>,
    /// The `.eh_frame_hdr` section.
    pub index: Option<Range<u64>>,
}

impl Object {
    /// From an address to the end of its segment.
    pub fn rest_of_segment(&self, start: u64) -> Option<Range<u64>> {
        Some(start..self.segments.iter().find(|it| it.contains(&start))?.end)
    }
}

impl Mapping {
    fn parse(line: &[u8]) -> Option<Mapping> {
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        let mut word = || str::from_utf8(fields.next()?).ok();
        let number = |text| u64::from_str_radix(text, 16).ok();
        let ((start, end), rights, offset) = (word()?.split_once('-')?, word()?, word()?);
        Some(Mapping {
            addresses: number(start)?..number(end)?,
            is_writable: rights.contains('w'),
            is_code: rights.contains('x'),
            offset: number(offset)?,
            path: OsStr::from_bytes(fields.nth(2).unwrap_or_default().trim_ascii_start()).into(),
        })
    }
}

impl Memory {
    /// Takes a process's `maps` and `mem`.
    pub fn new(mut maps: File, file: File) -> io::Result<Memory> {
        let mut lines = Vec::new();
        maps.read_to_end(&mut lines)?;
        let mappings = lines
            .split(|&byte| byte == b'\n')
            .filter_map(Mapping::parse)
            .collect();
        Ok(Memory { file, mappings })
    }

    pub fn bytes(&self, addresses: &Range<u64>) -> Option<Vec<u8>> {
        let length = addresses
            .end
            .checked_sub(addresses.start)
            .filter(|&it| it <= MOST_READ)?;
        let mut bytes = vec![0; length as usize];
        self.file
            .read_exact_at(&mut bytes, addresses.start)
            .ok()
            .map(|()| bytes)
    }

    pub fn word(&self, address: u64) -> Option<u64> {
        let bytes = self.bytes(&(address..address.wrapping_add(8)))?;
        Some(u64::from_ne_bytes(bytes.try_into().ok()?))
    }

    fn place_of(&self, address: u64) -> Option<usize> {
        let place = self
            .mappings
            .partition_point(|it| it.addresses.end <= address);
        self.mappings
            .get(place)?
            .addresses
            .contains(&address)
            .then_some(place)
    }

    pub fn is_writable(&self, address: u64) -> bool {
        self.place_of(address)
            .is_some_and(|it| self.mappings[it].is_writable)
    }

    /// Where the file starts that has code at `address`.
    pub fn object_start(&self, address: u64) -> Option<u64> {
        let place = self
            .place_of(address)
            .filter(|&it| self.mappings[it].is_code)?;
        let is_start = |it: &&Mapping| it.offset == 0 && it.path == self.mappings[place].path;
        // A small file may have its first page mapped for several segments.
        let earlier = self.mappings[..=place]
            .iter()
            .rev()
            .skip_while(|it| !is_start(it));
        Some(earlier.take_while(is_start).last()?.addresses.start)
    }

    pub fn object(&self, start: u64) -> Option<Object> {
        let (page, order) = (self.bytes(&(start..start + HEADER_BYTES))?, NativeEndian);
        let file = FileHeader64::<NativeEndian>::parse(&*page).ok()?;
        let headers = file.program_headers(order, &*page).ok()?;
        let of_kind = |kind| headers.iter().filter(move |it| it.p_type(order) == kind);
        let first = of_kind(PT_LOAD).next()?;
        let bias = start.wrapping_sub(first.p_vaddr(order).wrapping_sub(first.p_offset(order)));
        let loaded = |kind| {
            of_kind(kind).map(|it| {
                let start = it.p_vaddr(order).wrapping_add(bias);
                start..start.wrapping_add(it.p_filesz(order))
            })
        };
        Some(Object {
            path: self.mappings[self.place_of(start)?].path.clone(),
            bias,
            segments: loaded(PT_LOAD).collect(),
            index: loaded(PT_GNU_EH_FRAME).next(),
        })
    }
}
