//! The event that a reactor is handling: a row of a batch, or one that its own statements have made.

use std::cell::OnceCell;

use epl_compiler::Value;
use epl_compiler::expr::Expr;
use epl_compiler::plan::reactor::Tap;

use super::tuple::{Row, row_of};
use crate::data::{Batch, Cells};

pub(super) struct Event<'a> {
    pub input: usize,
    stored: Option<(&'a Batch, usize)>,
    /// Most events of a batch never need one.
    row: OnceCell<Row>,
}

pub(super) fn column(stored: &Expr) -> usize {
    stored.as_column().expect("the planner makes it a column of the feed")
}

impl<'a> Event<'a> {
    #[inline]
    pub fn stored(input: usize, batch: &'a Batch, row: usize) -> Self {
        Self { input, stored: Some((batch, row)), row: OnceCell::new() }
    }

    pub fn made(input: usize, row: Row) -> Self {
        Self { input, stored: None, row: row.into() }
    }

    #[inline]
    pub fn get(&self, stored: &Expr) -> Value {
        match self.stored {
            Some((batch, row)) => batch.columns[column(stored)].get(row),
            None => self.row()[column(stored)].clone(),
        }
    }

    #[inline]
    pub fn passes(&self, tap: &Tap) -> bool {
        tap.input == self.input && tap.test.as_ref().is_none_or(|test| matches!(self.get(test), Value::Boolean(true)))
    }

    pub fn row(&self) -> Row {
        let read = || {
            let (batch, row) = self.stored.expect("an event that has no row is in a batch");
            row_of(&batch.columns, |column| column.get(row))
        };
        self.row.get_or_init(read).clone()
    }

    /// Which of `taps` it passes, as [`symbols`] gives that.
    pub fn symbol(&self, taps: &[Tap]) -> u8 {
        taps.iter().enumerate().fold(0, |symbol, (at, tap)| symbol | u8::from(self.passes(tap)) << at.min(7))
    }
}

/// For each event, a bit for each of `taps` that it passes. The taps from the eighth on share the last bit.
pub(super) fn symbols(events: &Batch, taps: &[Tap]) -> Vec<u8> {
    let mut symbols = vec![0; events.len()];
    for (at, tap) in taps.iter().enumerate() {
        let (bit, test) = (at.min(7), tap.test.as_ref().map(|test| &events.columns[column(test)]));
        match test.map(|test| (test, test.cells())) {
            Some((test, Cells::Boolean(cells))) if test.nulls().is_empty() => {
                symbols.iter_mut().zip(cells).for_each(|(symbol, &passes)| *symbol |= u8::from(passes) << bit);
            }
            _ => {
                let passes = |row| test.is_none_or(|test| test.get(row) == Value::Boolean(true));
                symbols.iter_mut().enumerate().for_each(|(row, symbol)| *symbol |= u8::from(passes(row)) << bit);
            }
        }
    }
    symbols
}
