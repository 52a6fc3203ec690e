//! Reads the type descriptors that Go keeps in a program for reflection. The offsets are those of Go 1.24 on x86-64.

use std::collections::BTreeSet;

use anyhow::{Context, Result};

const R_X86_64_RELATIVE: u64 = 8;
/// Bits of a descriptor's flags: it is followed by its package's path; its name has a leading `*` too many.
const UNCOMMON: u64 = 1;
const EXTRA_STAR: u64 = 2;
/// A bit of a name's flags: a struct tag follows it.
const HAS_TAG: u64 = 2;

pub struct Program {
    /// The section that holds the descriptors, with its relocations applied.
    data: Vec<u8>,
    /// The address of that section.
    start: u64,
    /// What the offsets of names and types count from.
    base: u64,
    /// The offsets of the types that the linker listed. All others are reached from these.
    links: Vec<u64>,
}

/// A little-endian number.
fn number(bytes: &[u8], offset: u64, width: usize) -> u64 {
    bytes[offset as usize..][..width].iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte))
}

/// The address and contents of a section of an ELF file.
fn section<'a>(elf: &'a [u8], name: &str) -> Result<(u64, &'a [u8])> {
    let header = |index| number(elf, 0x28, 8) + 64 * index;
    let contents = |at| &elf[number(elf, at + 24, 8) as usize..][..number(elf, at + 32, 8) as usize];
    let (names, wanted) = (contents(header(number(elf, 0x3e, 2))), format!("{name}\0"));
    let mut headers = (0..number(elf, 0x3c, 2)).map(header);
    let at = headers.find(|&at| names[number(elf, at, 4) as usize..].starts_with(wanted.as_bytes()));
    let at = at.with_context(|| format!("no section {name}: is this a position-independent Go program?"))?;
    Ok((number(elf, at + 16, 8), contents(at)))
}

impl Program {
    pub fn read(elf: Vec<u8>) -> Result<Self> {
        anyhow::ensure!(elf.starts_with(b"\x7fELF\x02\x01"), "not a 64-bit little-endian ELF file");
        let (start, data) = section(&elf, ".data.rel.ro")?;
        let (mut data, addresses) = (data.to_vec(), start..start + data.len() as u64);
        for entry in section(&elf, ".rela")?.1.chunks_exact(24) {
            let address = number(entry, 0, 8);
            if number(entry, 8, 8) == R_X86_64_RELATIVE && addresses.contains(&address) {
                data[(address - start) as usize..][..8].copy_from_slice(&entry[16..]);
            }
        }
        let links = section(&elf, ".data.rel.ro.typelink")?.1.chunks_exact(4).map(|link| number(link, 0, 4)).collect();
        let mut program = Self { data, start, base: start, links };
        // The base lies a little inside the section, and is known by this: the list opens with pointer types.
        let is_pointer = |address| Type { program: &program, address }.kind() == Kind::Pointer;
        let base = addresses.step_by(32).find(|base| program.links.iter().take(50).all(|link| is_pointer(base + link)));
        program.base = base.context("the type descriptors were not found")?;
        Ok(program)
    }

    /// Every struct type in the program.
    pub fn structs(&self) -> Vec<Type<'_>> {
        let mut pending: Vec<_> =
            self.links.iter().map(|link| Type { program: self, address: self.base + link }).collect();
        let (mut seen, mut structs) = (BTreeSet::new(), Vec::new());
        while let Some(ty) = pending.pop() {
            match ty.kind() {
                _ if !seen.insert(ty.address) => {}
                Kind::Pointer | Kind::Slice | Kind::Map => pending.push(ty.element()),
                Kind::Struct => {
                    pending.extend(ty.fields().map(|field| field.ty));
                    structs.push(ty);
                }
                _ => {}
            }
        }
        structs
    }

    fn number(&self, address: u64, width: usize) -> u64 {
        number(&self.data, address - self.start, width)
    }

    /// A string that follows its length as a varint, and the address after it.
    fn text(&self, address: u64) -> (&str, u64) {
        let bytes = &self.data[(address - self.start) as usize..];
        let width = bytes.iter().take_while(|&&byte| byte >= 0x80).count() + 1;
        let length = bytes[..width].iter().rev().fold(0, |length, &byte| length << 7 | usize::from(byte & 0x7f));
        (str::from_utf8(&bytes[width..][..length]).unwrap_or_default(), address + (width + length) as u64)
    }

    fn name_and_tag(&self, address: u64) -> (&str, &str) {
        let (name, after) = self.text(address + 1);
        (name, if self.number(address, 1) & HAS_TAG != 0 { self.text(after).0 } else { "" })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Bool,
    Int32,
    Int64,
    Byte,
    Float,
    Interface,
    Map,
    Pointer,
    Slice,
    String,
    Struct,
    Other,
}

#[derive(Clone, Copy)]
pub struct Type<'p> {
    program: &'p Program,
    address: u64,
}

pub struct Field<'p> {
    pub name: &'p str,
    pub ty: Type<'p>,
    tags: &'p str,
}

impl<'p> Type<'p> {
    fn at(self, offset: u64, width: usize) -> u64 {
        self.program.number(self.address + offset, width)
    }

    pub fn kind(self) -> Kind {
        match self.at(23, 1) & 31 {
            1 => Kind::Bool,
            5 => Kind::Int32,
            2 | 6 => Kind::Int64,
            8 => Kind::Byte,
            14 => Kind::Float,
            20 => Kind::Interface,
            21 => Kind::Map,
            22 => Kind::Pointer,
            23 => Kind::Slice,
            24 => Kind::String,
            25 => Kind::Struct,
            _ => Kind::Other,
        }
    }

    /// Its name without its package's.
    pub fn name(self) -> &'p str {
        let name = self.program.name_and_tag(self.program.base + self.at(40, 4)).0;
        let name = if self.at(20, 1) & EXTRA_STAR != 0 { &name[1..] } else { name };
        name.rsplit('.').next().unwrap_or(name)
    }

    /// The import path of a named struct's package.
    pub fn package(self) -> Option<&'p str> {
        let offset = (self.at(20, 1) & UNCOMMON != 0).then(|| self.at(80, 4)).filter(|&offset| offset != 0)?;
        Some(self.program.name_and_tag(self.program.base + offset).0)
    }

    /// What a pointer points to, or a slice or a map holds.
    pub fn element(self) -> Self {
        Self { address: self.at(if self.kind() == Kind::Map { 56 } else { 48 }, 8), ..self }
    }

    pub fn fields(self) -> impl Iterator<Item = Field<'p>> {
        let program = self.program;
        (0..self.at(64, 8)).map(move |index| {
            let entry = self.at(56, 8) + 24 * index;
            let (name, tags) = program.name_and_tag(program.number(entry, 8));
            Field { name, tags, ty: Self { program, address: program.number(entry + 8, 8) } }
        })
    }
}

impl<'p> Field<'p> {
    /// The comma-separated parts of the struct tag `key`.
    pub fn tag(&self, key: &str) -> Vec<&'p str> {
        let value = self.tags.split_once(&format!("{key}:\"")).and_then(|(_, rest)| rest.split('"').next());
        value.map_or_else(Vec::new, |value| value.split(',').collect())
    }
}
