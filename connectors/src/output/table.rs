//! Aligns the lines of a readable [`Grid`](super::Grid), a page at a time.

use unicode_width::UnicodeWidthStr;

/// A cell that is wider than this juts out, rather than widening its whole column.
const WIDEST: usize = 60;

/// Columns only ever widen, and the header is repeated when they do. A column that has had no value is left out.
pub struct Table {
    header: Vec<String>,
    rows: Vec<Vec<String>>,
    widths: Vec<usize>,
}

fn cells(line: &[u8]) -> Vec<String> {
    String::from_utf8_lossy(line).trim_end_matches('\n').split('\t').map(String::from).collect()
}

impl Table {
    /// A table under this line of names.
    pub fn new(header: &[u8]) -> Self {
        let header = cells(header);
        Self { widths: vec![0; header.len()], header, rows: Vec::new() }
    }

    /// Adds a row to the page, and gives the number of rows on it.
    pub fn push(&mut self, line: &[u8]) -> usize {
        self.rows.push(cells(line));
        self.rows.len()
    }

    /// The text of the rows since the last page.
    pub fn take_page(&mut self) -> String {
        let (rows, before) = (std::mem::take(&mut self.rows), self.widths.clone());
        for (column, cell) in rows.iter().flat_map(|row| row.iter().enumerate()).filter(|cell| !cell.1.is_empty()) {
            self.widths[column] =
                self.widths[column].max(cell.width().max(self.header[column].width()).clamp(1, WIDEST));
        }
        let mut page = String::new();
        if self.widths != before {
            page.extend(before.iter().any(|&width| width > 0).then_some('\n'));
            self.write(&self.header, &mut page);
            self.write(&self.widths.iter().map(|&width| "-".repeat(width)).collect::<Vec<_>>(), &mut page);
        }
        rows.iter().for_each(|row| self.write(row, &mut page));
        page
    }

    fn write(&self, row: &[String], page: &mut String) {
        for (cell, width) in row.iter().zip(&self.widths).filter(|(_, width)| **width > 0) {
            page.push_str(cell);
            page.extend(std::iter::repeat_n(' ', width.saturating_sub(cell.width()) + 2));
        }
        page.truncate(page.trim_end_matches(' ').len());
        page.push('\n');
    }
}
