//! What is in an ELF image: its CPU, its size, its log's format strings and its symbols.

use std::path::Path;

use anyhow::{Context, Result, bail};
use defmt_decoder::{DecodeError, Table};
use object::{Architecture, File, Object, ObjectSection, ObjectSegment, ObjectSymbol};

#[derive(Clone, Copy)]
pub enum Cpu {
    CortexM,
    RiscV,
}

pub struct Image {
    pub bytes: Vec<u8>,
    pub cpu: Cpu,
}

impl Image {
    pub fn read(path: &Path) -> Result<Self> {
        let bytes =
            std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        let cpu = match File::parse(&*bytes).map(|file| file.architecture()) {
            Ok(Architecture::Arm) => Cpu::CortexM,
            Ok(Architecture::Riscv32) => Cpu::RiscV,
            _ => bail!("{} is not an ELF image for Cortex-M or 32-bit RISC-V", path.display()),
        };
        Ok(Self { bytes, cpu })
    }

    fn file(&self) -> Result<File<'_>> {
        Ok(File::parse(&*self.bytes)?)
    }

    /// The bytes that are loaded.
    pub fn flash(&self) -> Result<u64> {
        Ok(self.file()?.segments().map(|segment| segment.file_range().1).sum())
    }

    pub fn static_ram(&self) -> Result<u64> {
        let file = self.file()?;
        let sections = [".data", ".bss", ".uninit"].map(|name| file.section_by_name(name));
        Ok(sections.iter().flatten().map(ObjectSection::size).sum())
    }

    /// Decodes what the image wrote through defmt.
    pub fn log(&self, output: &[u8]) -> Result<Vec<String>> {
        let Some(table) = Table::parse(&self.bytes)? else { return Ok(Vec::new()) };
        let (mut decoder, mut lines) = (table.new_stream_decoder(), Vec::new());
        decoder.received(output);
        loop {
            match decoder.decode() {
                Ok(frame) => lines.push(frame.display(false).to_string()),
                Err(DecodeError::UnexpectedEof) => return Ok(lines),
                Err(error) => bail!("the board's log cannot be decoded after {lines:#?}: {error}"),
            }
        }
    }

    /// The bytes of the first symbol whose name has all these parts.
    pub fn symbol_mut(&mut self, parts: &[&str]) -> Result<&mut [u8]> {
        let file = self.file()?;
        let find = || {
            let named = |name: &str| parts.iter().all(|part| name.contains(part));
            let symbol = file.symbols().find(|symbol| symbol.name().is_ok_and(named))?;
            let section = file.section_by_index(symbol.section_index()?).ok()?;
            // The lowest bit of a Thumb function's address is a flag.
            let flag = u64::from(symbol.kind() == object::SymbolKind::Text);
            let start = section.file_range()?.0 + (symbol.address() & !flag) - section.address();
            Some(start as usize..(start + symbol.size()) as usize)
        };
        let range = find().with_context(|| format!("the image has no symbol like {parts:?}"))?;
        Ok(&mut self.bytes[range])
    }

    /// Makes one of the kernels return at once.
    pub fn corrupt_kernel(&mut self) -> Result<()> {
        let ret: u16 = match self.cpu {
            Cpu::CortexM => 0x4770,
            Cpu::RiscV => 0x8082,
        };
        self.symbol_mut(&["DirectKernel", "apply"])?[..2].copy_from_slice(&ret.to_le_bytes());
        Ok(())
    }
}
