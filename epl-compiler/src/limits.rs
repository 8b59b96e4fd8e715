//! The sizes past which a program is refused or a run is stopped. Each bounds time, memory or stack.

use std::str::FromStr;

use serde::Serialize;

/// Aliases in one query. It is fixed, since a set of aliases is one word.
pub(crate) const ALIASES: usize = 32;
/// Tags, indexed tags and streams that one Esper statement reads. It is fixed for the same reason.
pub(crate) const EVENTS_READ: usize = 64;

/// A limit that can be changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit {
    /// Bytes of text in all the files of a program.
    ProgramSize,
    /// Levels of nesting in an expression or a pattern.
    Nesting,
    /// Operations in one branch of a query, once its calls of `CREATE FUNCTION`s are written out.
    Operations,
    /// Alternatives that the `|` operators of one pattern multiply out to.
    Alternatives,
    /// States of a `match_recognize` pattern, once its counted repeats are written out.
    RowPattern,
    /// How far `prior`, `prev` in a definition, `first` and `last` reach.
    Lookback,
    /// Events that `SPLIT` makes of one row.
    Split,
    /// Events that Esper statements make for each other out of one event or timer.
    CycleSteps,
    /// Bytes that one query holds on one worker, as the engine estimates them.
    State,
    /// Bytes in one row of a file or a pipe.
    LineLength,
}

/// Each limit with its name, its default and the most that it can be set to, in the order of [`Limit`].
const TABLE: [(Limit, &str, u64, u64); 10] = [
    (Limit::ProgramSize, "program-size", 16 << 20, 1 << 30),
    (Limit::Nesting, "nesting", 100, 250),
    (Limit::Operations, "operations", 200_000, 100_000_000),
    (Limit::Alternatives, "alternatives", 256, 65_536),
    (Limit::RowPattern, "row-pattern", 10_000, 10_000_000),
    (Limit::Lookback, "lookback", 1_000_000, 1_000_000_000),
    (Limit::Split, "split", 10_000, 100_000_000),
    (Limit::CycleSteps, "cycle-steps", 100_000, 1_000_000_000),
    (Limit::State, "state", 4 << 30, 1 << 50),
    (Limit::LineLength, "line-length", 16 << 20, 1 << 30),
];

impl Limit {
    /// What messages and the command line call it.
    pub fn name(self) -> &'static str {
        TABLE[self as usize].1
    }

    /// Whether it counts bytes.
    pub fn is_size(self) -> bool {
        matches!(self, Self::ProgramSize | Self::State | Self::LineLength)
    }

    /// `value` as messages show it.
    pub fn show(self, value: u64) -> String {
        let units = [(40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB"), (0, "bytes")];
        match units.into_iter().find(|unit| self.is_size() && value.trailing_zeros() >= unit.0) {
            Some((shift, unit)) => format!("{} {unit}", value >> shift),
            None => value.to_string(),
        }
    }

    /// How to change it, for the end of a message.
    pub fn advice(self) -> String {
        format!("`--limit {}={}` raises the limit", self.name(), if self.is_size() { "SIZE" } else { "N" })
    }
}

impl FromStr for Limit {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let found = TABLE.iter().find(|entry| entry.1.eq_ignore_ascii_case(&name.replace('_', "-")));
        found.map(|entry| entry.0).ok_or_else(|| format!("the limits are {}", TABLE.map(|entry| entry.1).join(", ")))
    }
}

/// The value of each [`Limit`].
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Limits([u64; TABLE.len()]);

impl Default for Limits {
    fn default() -> Self {
        Self(TABLE.map(|entry| entry.2))
    }
}

impl Limits {
    /// The value of `limit`.
    #[inline]
    pub fn get(&self, limit: Limit) -> usize {
        usize::try_from(self.0[limit as usize]).unwrap_or(usize::MAX)
    }

    /// The same, as messages show it.
    pub fn show(&self, limit: Limit) -> String {
        limit.show(self.0[limit as usize])
    }

    /// Changes `limit`. It fails if `value` is zero, or more than the engine can bear.
    pub fn set(&mut self, limit: Limit, value: u64) -> Result<(), String> {
        let most = TABLE[limit as usize].3;
        if !(1..=most).contains(&value) {
            return Err(format!("`{}` can be from 1 to {}", limit.name(), limit.show(most)));
        }
        self.0[limit as usize] = value;
        Ok(())
    }
}
