//! One output.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::{Context, Result};
use epl_connectors::Table;

use super::outlets::Outlet;
use super::{Extent, Opening};
use crate::Console;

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
    /// Set if its rows go there, and not to the writer.
    pub(super) outlet: Option<Outlet>,
}

impl Sink {
    pub(super) fn new(name: String, writer: Box<dyn Write + Send>) -> Self {
        Self { name, writer: BufWriter::with_capacity(1 << 16, writer), table: None, extent: None, outlet: None }
    }

    pub(super) fn open(path: &Path, opening: Opening<'_>, console: &Console) -> Result<Self> {
        let name = path.display().to_string();
        let cannot_write = || format!("cannot write {name}");
        let marks = match opening {
            Opening::Saved { marks } if path.is_file() || !path.exists() => marks,
            _ => return Ok(Self::new(name.clone(), Box::new(File::create(path).with_context(cannot_write)?))),
        };
        let extent = Extent::open(path, marks, console)?;
        let writer = Box::new(extent.writer().with_context(cannot_write)?);
        Ok(Self { extent: Some(extent), ..Self::new(name, writer) })
    }

    pub(super) fn of_outlet(outlet: Outlet) -> Self {
        let sink = Self::new(outlet.name.clone(), Box::new(std::io::sink()));
        Self { outlet: Some(outlet), ..sink }
    }

    pub fn write(&mut self, row: &[u8]) -> Result<()> {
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
