//! What a run has learnt about its input as it went, for the summary.

use std::collections::BTreeMap;

use epl_connectors::{Decoded, RowCounts};
use timely_epl::data::Cells;
use timely_epl::plan::StreamId;
use timely_epl::time::{DAY, HOUR, MILLISECOND, MINUTE, Micros, SECOND};
use timely_epl::{Plan, Type};

#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub(crate) struct Intake {
    pub counts: RowCounts,
    /// The largest unit that all times are multiples of. It is followed only while some `WITHIN` is shorter.
    pub grain: Micros,
    shortest_span: Micros,
    /// For each stream of a live source, the types that each column has held. A file's are known beforehand.
    live_types: BTreeMap<StreamId, Vec<Vec<Type>>>,
}

/// What a checkpoint has of it.
#[derive(serde::Serialize, serde::Deserialize)]
pub(crate) struct SavedIntake {
    /// By the stream's name.
    read: Vec<(String, u64)>,
    unread: (u64, Option<String>),
    passed_over: u64,
    /// The end of the latest event.
    pub latest: Option<Micros>,
    grain: Micros,
}

impl SavedIntake {
    /// Takes note that `table` has been given so many rows outside any run.
    pub fn note_table(&mut self, table: &str, rows: u64) {
        match self.read.iter_mut().find(|read| read.0 == table) {
            Some((_, count)) => *count = rows.max(*count),
            None => self.read.push((table.into(), rows)),
        }
    }
}

impl Intake {
    pub fn new(plan: &Plan) -> Self {
        let shortest_span = plan.queries.iter().filter_map(|query| query.needs_span).min().unwrap_or(Micros::MAX);
        Self { counts: RowCounts::default(), grain: DAY, shortest_span, live_types: BTreeMap::new() }
    }

    pub fn save(&self, plan: &Plan) -> SavedIntake {
        let RowCounts { ref read, unread, ref unread_example, passed_over, latest, .. } = self.counts;
        let read = read.iter().map(|(&stream, &count)| (plan.streams[stream].name.clone(), count)).collect();
        let grain = if self.grain > self.shortest_span { self.grain } else { 0 };
        SavedIntake { read, unread: (unread, unread_example.clone()), passed_over, latest, grain }
    }

    pub fn restore(&mut self, saved: SavedIntake, plan: &Plan) {
        let SavedIntake { read, unread: (unread, unread_example), passed_over, latest, grain } = saved;
        (self.counts, self.grain) =
            (RowCounts { unread, unread_example, passed_over, latest, ..RowCounts::default() }, grain);
        for (name, count) in read {
            match plan.input(&name) {
                Some(stream) => _ = self.counts.read.insert(stream, count),
                None => self.counts.unread += count,
            }
        }
    }

    /// The part of it that comes from one chunk, which has been added.
    pub fn part(&self, decoded: &Decoded) -> Self {
        Self { counts: decoded.counts.clone(), live_types: BTreeMap::new(), ..*self }
    }

    pub fn rows(&self) -> u64 {
        self.counts.read.values().sum::<u64>() + self.counts.unread
    }

    /// Adds what another worker has learnt.
    pub fn absorb(&mut self, other: Intake) {
        self.counts.add(&other.counts);
        self.grain = self.grain.min(other.grain);
        for (stream, more) in other.live_types {
            let seen = self.live_types.entry(stream).or_insert_with(|| vec![Vec::new(); more.len()]);
            seen.iter_mut().zip(more).for_each(|(seen, more)| seen.extend(more));
        }
    }

    pub fn add(&mut self, decoded: &Decoded) {
        self.counts.add(&decoded.counts);
        for time in decoded.events.iter().flat_map(|events| events.batch.end_times()) {
            if self.grain <= self.shortest_span {
                break;
            }
            let mut units = [DAY, HOUR, MINUTE, SECOND, MILLISECOND].into_iter();
            self.grain = units.find(|&unit| unit <= self.grain && time % unit == 0).unwrap_or(0);
        }
    }

    pub fn add_live_types(&mut self, decoded: &Decoded) {
        for (stream, batch) in decoded.events.iter().filter_map(|events| Some((events.stream?, &events.batch))) {
            let seen = self.live_types.entry(stream).or_insert_with(|| vec![Vec::new(); batch.columns().len()]);
            for (seen, column) in seen.iter_mut().zip(batch.columns()) {
                let mut note = |ty: Type| {
                    let ty = if ty.is_number() { Type::Double } else { ty };
                    seen.extend((ty != Type::Null && !seen.contains(&ty)).then_some(ty));
                };
                match column.cells() {
                    Cells::Any(values) => values.iter().for_each(|value| note(value.ty())),
                    _ if (0..column.len()).any(|row| !column.is_null(row)) => note(column.layout()),
                    _ => {}
                }
            }
        }
    }

    /// The fields of a live stream that never had a value.
    pub fn null_fields<'a>(&'a self, plan: &'a Plan, stream: StreamId) -> impl Iterator<Item = &'a String> {
        let seen =
            self.live_types.get(&stream).filter(|_| self.counts.read.get(&stream) > Some(&0)).into_iter().flatten();
        seen.zip(&plan.streams[stream].fields).filter(|(seen, _)| seen.is_empty()).map(|(_, field)| &field.name)
    }

    /// Two fields that the program compares, although their values were never of one kind.
    pub fn mismatched_fields(&self, plan: &Plan) -> Option<String> {
        let types = |stream: StreamId, name: &str| {
            let (column, field) =
                plan.streams[stream].fields.iter().enumerate().find(|(_, field)| field.name == name)?;
            let known = Some(vec![if field.ty.is_number() { Type::Double } else { field.ty }])
                .filter(|_| field.ty != Type::Any);
            known.or_else(|| Some(self.live_types.get(&stream)?[column].clone())).filter(|types| !types.is_empty())
        };
        let mut links = plan.inputs().flat_map(|(id, _, input)| input.compared_with.iter().map(move |link| (id, link)));
        links.find_map(|(stream, timely_epl::plan::Compared { name, other: (other, other_name), .. })| {
            let (ours, theirs) = (types(stream, name)?, types(*other, other_name)?);
            let [a, b] = [(stream, name, ours[0]), (*other, other_name, theirs[0])].map(|(stream, name, ty)| {
                format!("`{name}` of `{}`, which is {}", plan.streams[stream].name, ty.describe())
            });
            (!ours.iter().any(|ty| theirs.contains(ty))).then(|| format!("cannot compare {a}, with {b}"))
        })
    }
}
