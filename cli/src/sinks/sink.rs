//! One output.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::{Context, Result};
use epl_connectors::Table;

use super::{Extent, Opening};

/// How many rows of a table are aligned with each other, unless the input is live.
const PAGE_ROWS: usize = 1000;

/// An output, with the name that its errors are reported under.
pub(crate) struct Sink {
    pub(super) name: String,
    writer: BufWriter<Box<dyn Write + Send>>,
    /// The rows that wait to be aligned, if it shows a table.
    pub(super) table: Option<Table>,
    /// Set if checkpoints cover it.
    pub(super) extent: Option<Extent>,
    /// The lines that a crashed run wrote after its last checkpoint, if they are kept, and how often.
    kept: HashMap<Vec<u8>, usize>,
}

impl Sink {
    pub(super) fn new(name: String, writer: Box<dyn Write + Send>) -> Self {
        Self {
            name,
            writer: BufWriter::with_capacity(1 << 16, writer),
            table: None,
            extent: None,
            kept: HashMap::new(),
        }
    }

    pub(super) fn open(path: &Path, opening: Opening<'_>) -> Result<Self> {
        let name = path.display().to_string();
        let cannot_write = || format!("cannot write {name}");
        let (marks, has_gap) = match opening {
            Opening::Saved { marks, has_gap } if path.is_file() || !path.exists() => (marks, has_gap),
            _ => return Ok(Self::new(name.clone(), Box::new(File::create(path).with_context(cannot_write)?))),
        };
        let (mut extent, mut kept) = (Extent::open(path, marks)?, HashMap::new());
        if has_gap {
            let later = extent.take_in_later_lines().with_context(cannot_write)?;
            later.split_inclusive(|&byte| byte == b'\n').for_each(|line| *kept.entry(line.into()).or_default() += 1);
        }
        let writer = Box::new(extent.writer().with_context(cannot_write)?);
        Ok(Self { extent: Some(extent), kept, ..Self::new(name, writer) })
    }

    /// Writes one row, unless it is among those that have been kept.
    pub fn write(&mut self, row: &[u8]) -> Result<()> {
        let lines = || row.split_inclusive(|&byte| byte == b'\n');
        if !self.kept.is_empty() && lines().all(|line| self.kept.get(line) > Some(&0)) {
            lines().for_each(|line| {
                self.kept.get_mut(line).into_iter().for_each(|count| *count = count.saturating_sub(1))
            });
            return Ok(());
        }
        self.extent.iter_mut().for_each(|extent| extent.mark.length += row.len() as u64);
        self.writer.write_all(row).with_context(|| format!("cannot write {}", self.name))
    }

    pub(super) fn write_row(&mut self, line: &[u8]) -> Result<()> {
        match self.table.as_mut().map(|table| table.push(line)) {
            None => self.write(line),
            Some(PAGE_ROWS..) => self.end_page(),
            Some(_) => Ok(()),
        }
    }

    pub(super) fn end_page(&mut self) -> Result<()> {
        self.table.as_mut().map(Table::take_page).map_or(Ok(()), |page| self.write(page.as_bytes()))
    }

    pub fn flush(&mut self) -> Result<()> {
        self.writer.flush().with_context(|| format!("cannot write {}", self.name))
    }

    /// What has been written and flushed, if checkpoints cover it.
    pub fn extent(&self) -> Option<Extent> {
        self.extent.clone()
    }

    /// To be called when the input has ended, and all has been flushed.
    pub fn end_file(&self) -> Result<()> {
        self.extent.iter().try_for_each(Extent::end_file).with_context(|| format!("cannot write {}", self.name))
    }
}
