//! Reads the rows of probes.

use std::hash::{BuildHasher, Hash, Hasher};

use epl_compiler::relax::{EVIDENCE, GROUP, PARTITION, PROBE, Subject};
use foldhash::quality::FixedState;
use timely_epl::data::{Batch, Position};
use timely_epl::plan::LINEAGE;
use timely_epl::time::{MILLISECOND, Micros};
use timely_epl::{Plan, Value};

use super::report::{InputRow, Party};

/// An input row: the number of its source, and its line.
pub(super) type Line = (usize, u64);

/// The names of a run's sources. A file that is given twice has the number of the first.
pub(super) struct Sources(Vec<String>);

impl Sources {
    pub fn new(names: Vec<String>) -> Self {
        Self(names)
    }

    fn number(&self, name: &str) -> Option<usize> {
        self.0.iter().position(|known| known == name)
    }

    pub fn line_at(&self, position: Position) -> Line {
        let first = self.0.get(position.source()).and_then(|name| self.number(name));
        (first.unwrap_or(position.source()), position.line())
    }

    /// The rows that a lineage names, or a list of them.
    pub fn lines(&self, lineage: &Value) -> Vec<Line> {
        let mut lines = Vec::new();
        self.add_lines(lineage, &mut lines);
        lines
    }

    fn add_lines(&self, lineage: &Value, lines: &mut Vec<Line>) {
        items(lineage).iter().for_each(|item| self.add_lines(item, lines));
        let parts = lineage.as_text().and_then(|text| text.rsplit_once(':'));
        lines.extend(parts.and_then(|(name, line)| self.number(name).zip(line.parse().ok())));
    }

    pub fn row(&self, (source, line): Line) -> InputRow {
        InputRow { source, name: self.0.get(source).cloned().unwrap_or_default(), line }
    }

    pub fn party(&self, alias: &str, trace: &Trace) -> Party {
        /// A long list is shown by its start.
        const MOST: usize = 100;
        let (rows, more) =
            (trace.lines.iter().take(MOST).map(|&line| self.row(line)), trace.lines.len().saturating_sub(MOST));
        Party { alias: alias.into(), rows: rows.collect(), more, start: trace.start, end: trace.end, is_culprit: false }
    }
}

fn items(list: &Value) -> &[Value] {
    if let Value::List(items) = list { items } else { &[] }
}

/// An event or a list of them, with the input rows behind it. Its times are whole milliseconds.
#[derive(Clone, Hash, PartialEq)]
pub(super) struct Trace {
    pub lines: Vec<Line>,
    pub start: Micros,
    pub end: Micros,
}

#[derive(Clone)]
pub(super) struct Evidence {
    pub culprit: Option<Trace>,
    pub values: Vec<Value>,
}

/// A row of a probe.
#[derive(Clone)]
pub(super) struct Sighting {
    pub start: Micros,
    pub end: Micros,
    /// All the input rows behind it.
    pub lines: Vec<Line>,
    /// For each role of the subject, its events if it has any.
    pub roles: Vec<Option<Trace>>,
    pub group: Value,
    pub partition: Value,
    pub evidence: Option<Evidence>,
    /// A digest that is the same for one match in all the probes.
    pub identity: u64,
}

impl Sighting {
    /// A digest of its input rows, whatever their roles.
    pub fn cast(&self) -> u64 {
        self.lines.iter().fold(0, |sum, line| sum.wrapping_add(FixedState::default().hash_one(line)))
    }

    /// Whether the two are one match or would be shown with the same events, as the moments of a `Per` are.
    pub fn looks_like(&self, other: &Self) -> bool {
        let [culprit, others] = [self, other].map(|it| it.evidence.as_ref().and_then(|it| it.culprit.as_ref()));
        self.identity == other.identity
            || (!self.lines.is_empty() && self.lines == other.lines && self.roles == other.roles)
            || (culprit.is_some() && culprit == others && self.roles == other.roles)
    }

    /// What it has cost to make and to read, in plain rows.
    pub fn weight(&self) -> u64 {
        1 + self.lines.len() as u64 / 8
    }
}

/// Where the columns of one probe are.
pub(super) struct Reader<'a> {
    sources: &'a Sources,
    subject: &'a Subject,
    roles: Vec<Option<usize>>,
    others: [Option<usize>; 4],
}

impl<'a> Reader<'a> {
    pub fn new(plan: &Plan, subject: &'a Subject, sources: &'a Sources) -> Self {
        let columns = &plan.queries[plan.query(PROBE).expect("the plan is of a probe")].columns;
        let find = |name: &str| columns.iter().position(|column| column.name == name);
        let roles = subject.roles.iter().map(|role| find(&role.column)).collect();
        Self { sources, subject, roles, others: [EVIDENCE, LINEAGE, GROUP, PARTITION].map(find) }
    }

    pub fn has_evidence(&self) -> bool {
        self.others[0].is_some()
    }

    fn trace(&self, list: &Value) -> Option<Trace> {
        let [lineage, start, end, ..] = items(list) else { return None };
        let (start, end) = (start.as_int()? * MILLISECOND, end.as_int()? * MILLISECOND);
        Some(Trace { lines: self.sources.lines(lineage), start, end })
    }

    pub fn read(&self, batch: &Batch, row: usize) -> Sighting {
        let value = |column: Option<usize>| column.map_or(Value::Null, |column| batch.columns()[column].get(row));
        let [evidence, lineage, group, partition] = self.others.map(value);
        let roles: Vec<_> = self.roles.iter().map(|&column| self.trace(&value(column))).collect();
        let (start, end, mut digest) =
            (batch.start_times()[row], batch.end_times()[row], FixedState::default().build_hasher());
        self.subject
            .roles
            .iter()
            .zip(&roles)
            .filter(|role| role.0.is_identity)
            .for_each(|role| role.1.hash(&mut digest));
        ((!group.is_null()).then(|| group.to_text()), self.subject.is_timed.then_some(end)).hash(&mut digest);
        let evidence =
            items(&evidence).get(3..).map(|values| Evidence { culprit: self.trace(&evidence), values: values.into() });
        let lines = self.sources.lines(&lineage);
        Sighting { start, end, lines, roles, group, partition, evidence, identity: digest.finish() }
    }
}
