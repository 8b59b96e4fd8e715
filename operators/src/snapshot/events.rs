//! The stored form of events.

use epl_compiler::time::Micros;
use epl_compiler::{Type, Value};
use serde::{Deserialize, Serialize};

use crate::data::{Batch, Cells, Column, Place, Places, Rows, Texts, positions};

/// A time, a root and a tail. Only their order matters.
pub(crate) type SavedPlace = (Micros, u64, Vec<u64>);

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct SavedEvents {
    ends: SavedPlaces,
    starts: Option<SavedPlaces>,
    columns: Vec<SavedColumn>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct SavedPlaces {
    /// Each time and root less the one before, since small numbers take few bytes.
    steps: Vec<(i64, i64)>,
    /// It is empty if no place has a tail.
    tail_lengths: Vec<u32>,
    tails: Vec<u64>,
}

#[derive(Clone, Serialize, Deserialize)]
struct SavedColumn {
    /// The rows that are null. Their cells mean nothing.
    nulls: Vec<u32>,
    cells: SavedCells,
}

#[derive(Clone, Serialize, Deserialize)]
enum SavedCells {
    Boolean(Vec<bool>),
    Int(Vec<i64>),
    Double(Vec<f64>),
    Text(Vec<u32>, #[serde(with = "serde_bytes")] Vec<u8>),
    Any(Vec<Value>),
}

impl SavedPlaces {
    fn new(places: &Places, rows: &Rows<'_>) -> Self {
        let (mut saved, mut last) = (Self::default(), Place::at(0, 0));
        rows.for_each(|row| {
            let place = places.get(row);
            saved.steps.push((place.time.wrapping_sub(last.time), place.root.wrapping_sub(last.root) as i64));
            saved.tail_lengths.push(place.tail.len() as u32);
            saved.tails.extend_from_slice(place.tail);
            last = place;
        });
        if saved.tails.is_empty() {
            saved.tail_lengths.clear();
        }
        saved
    }

    fn open(&self) -> Option<Places> {
        let (mut places, mut last) = (Places::with_capacity(self.steps.len()), Place::at(0, 0));
        let mut tails = &self.tails[..];
        for (row, &(time, root)) in self.steps.iter().enumerate() {
            let tail = tails.split_off(..self.tail_lengths.get(row).map_or(0, |&length| length as usize))?;
            last = Place { time: last.time.wrapping_add(time), root: last.root.wrapping_add_signed(root), tail };
            places.push(last);
        }
        Some(places)
    }
}

impl SavedColumn {
    fn new(column: &Column, rows: &Rows<'_>) -> Self {
        fn pick<T: Clone>(cells: &[T], rows: &Rows<'_>) -> Vec<T> {
            let mut picked = Vec::new();
            rows.copy(cells, &mut picked);
            picked
        }
        let cells = match column.cells() {
            Cells::Boolean(cells) => SavedCells::Boolean(pick(cells, rows)),
            Cells::Int(cells) => SavedCells::Int(pick(cells, rows)),
            Cells::Double(cells) => SavedCells::Double(pick(cells, rows)),
            Cells::Any(cells) => SavedCells::Any(pick(cells, rows)),
            Cells::Text(texts) => {
                let (mut lengths, mut bytes) = (Vec::with_capacity(rows.len()), Vec::new());
                rows.for_each(|row| {
                    lengths.push(texts.get(row).len() as u32);
                    bytes.extend_from_slice(texts.get(row));
                });
                SavedCells::Text(lengths, bytes)
            }
        };
        let mut flags = Vec::with_capacity(rows.len());
        rows.for_each(|row| flags.push(column.is_null(row)));
        Self { nulls: positions(flags.into_iter()), cells }
    }

    fn open(&self) -> Option<Column> {
        let cells = match &self.cells {
            SavedCells::Boolean(cells) => Cells::Boolean(cells.clone()),
            SavedCells::Int(cells) => Cells::Int(cells.clone()),
            SavedCells::Double(cells) => Cells::Double(cells.clone()),
            SavedCells::Any(cells) => Cells::Any(cells.clone()),
            SavedCells::Text(lengths, bytes) => {
                let (mut texts, mut rest) = (Texts::default(), &bytes[..]);
                lengths
                    .iter()
                    .try_for_each(|&length| rest.split_off(..length as usize).map(|text| texts.push(text)))?;
                Cells::Text(texts)
            }
        };
        let mut nulls = vec![false; self.nulls.last().map_or(0, |&last| last as usize + 1)];
        self.nulls.iter().try_for_each(|&row| nulls.get_mut(row as usize).map(|flag| *flag = true))?;
        Some(Column::with_nulls(cells, nulls))
    }
}

impl SavedEvents {
    /// These rows of `events`, with its first `width` columns.
    pub fn new(events: &Batch, rows: &Rows<'_>, width: usize) -> Self {
        Self {
            ends: SavedPlaces::new(&events.ends, rows),
            starts: events.starts.as_ref().map(|starts| SavedPlaces::new(starts, rows)),
            columns: events.columns.iter().take(width).map(|column| SavedColumn::new(column, rows)).collect(),
        }
    }

    /// The events, with `columns`: each is a saved one, or nulls, of some type.
    pub fn open(&self, columns: impl Iterator<Item = (Option<usize>, Type)>) -> Option<Batch> {
        let rows = self.ends.steps.len();
        let column = |(saved, ty): (Option<usize>, Type)| match saved {
            Some(at) => self
                .columns
                .get(at)?
                .open()
                .filter(|column| column.len() == rows && column.layout() == Column::with_capacity(ty, 0).layout()),
            None => Some(Column::from_values(ty, std::iter::repeat_n(Value::Null, rows))),
        };
        let starts = self.starts.as_ref().map_or(Some(None), |starts| starts.open().map(Some))?;
        Some(Batch { ends: self.ends.open()?, starts, columns: columns.map(column).collect::<Option<_>>()? })
    }
}
