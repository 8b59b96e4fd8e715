//! What there is to try for one query.

use super::trial::{Clause, Operand, Trial};
use crate::time::Micros;

/// An alias or a tag, whose events a probe gives.
#[derive(Clone, Debug)]
pub struct Role {
    /// The name for messages.
    pub name: String,
    /// The column of the probe.
    pub column: String,
    /// Whether other events would make it another match. Those of a `^` list do not.
    pub is_identity: bool,
}

/// A probe of one alias by itself. It has a row for each event, whose evidence has one value more before the others:
/// the number of the first test that the event fails.
pub struct Screening {
    /// The alias.
    pub alias: String,
    /// Its stream.
    pub stream: String,
    /// Whether only the input feeds the stream.
    pub is_input: bool,
    /// The queries that write the stream.
    pub writers: Vec<String>,
    /// Whether a match can do without its events.
    pub is_negated: bool,
    /// The conditions on the event alone, each with its values.
    pub tests: Vec<(Clause, Vec<Operand>)>,
    /// The probe.
    pub trial: Trial,
}

/// Two probes with a row for each event of a stream, on either side of something that keeps events back.
pub struct Gate {
    /// The events that come to it.
    pub before: Trial,
    /// Those that it lets through.
    pub after: Trial,
}

/// A `DEDUPLICATE` or an `INTO ... WATERMARK`, anywhere in the program.
pub struct Deduplication {
    /// The name of its node in a plan.
    pub node: String,
    /// The query in a program without it.
    pub trial: Trial,
    /// It shows the events that are dropped.
    pub gate: Gate,
}

/// A `length_batch` window.
pub struct Batching {
    /// Where it is written.
    pub clause: Clause,
    /// The events that fill a batch.
    pub size: u64,
    /// It shows the events that are still waiting. Those of one batch have one [`GROUP`](super::GROUP).
    pub gate: Gate,
}

/// All the probes of one query.
#[derive(Default)]
pub struct Subject {
    /// Its aliases or tags, in the order of the pattern.
    pub roles: Vec<Role>,
    /// Whether a row's end tells it from the others that have the same events.
    pub is_timed: bool,
    /// Its `WITHIN`, if its pattern has an open start.
    pub open_start: Option<Micros>,
    /// Whether something is negated there, so that a match cannot start before the input does.
    pub has_negated_start: bool,
    /// Whether its pattern has an open end.
    pub has_open_end: bool,
    /// Whether a match needs no input rows but those of its lineage.
    pub is_self_contained: bool,
    /// The query as it is, and then without each clause that holds matches back. The last gives all its matches.
    pub levels: Vec<Trial>,
    /// That last one with one clause relaxed.
    pub trials: Vec<Trial>,
    /// What may drop its events as duplicates.
    pub deduplications: Vec<Deduplication>,
    /// What may keep its events waiting.
    pub batchings: Vec<Batching>,
    /// One for each alias.
    pub screenings: Vec<Screening>,
}
