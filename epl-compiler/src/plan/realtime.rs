//! What a plan says of rates, deadlines and the order of work.

use std::fmt::{self, Display, Formatter};

use serde::Serialize;

use super::{NodeId, Plan};
use crate::time::{self, Micros, format_duration};

/// The order in which waiting work is done. It changes when a row appears, never whether it does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub enum Schedule {
    /// Each batch goes through every node before the next does.
    #[default]
    Arrival,
    /// Nodes with a deadline go first, and then those that are nearest to a row.
    Priority,
}

/// A promise about a stream: in any span of event time it has at most `burst` events, and `count` more for each
/// `period` in that span.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Rate {
    /// How many events a period allows.
    pub count: u64,
    /// That period.
    pub period: Micros,
    /// How many events may come at once.
    pub burst: u64,
    /// If set, the promise holds for each value of this field.
    pub key: Option<String>,
    /// Whether it is the limit on one instant that the `BURST` of a rate with a key sets for the whole stream.
    pub is_implied: bool,
}

impl Rate {
    /// The most events whose ends are at most `span` apart.
    pub fn most(&self, span: Micros) -> f64 {
        (i128::from(self.burst) + i128::from(self.count) * i128::from(span) / i128::from(self.period)) as f64
    }

    /// How long an event can count against later ones.
    pub fn memory(&self) -> Micros {
        (u128::from(self.burst) * self.period as u128).div_ceil(self.count.into()).min(time::LIMIT as u128) as Micros
    }
}

impl Display for Rate {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if self.is_implied {
            return write!(f, "BURST {}", self.burst);
        }
        write!(f, "RATE {} PER {}", self.count, format_duration(self.period))?;
        self.key.iter().try_for_each(|key| write!(f, " PER {key}"))?;
        if self.burst == self.count { Ok(()) } else { write!(f, " BURST {}", self.burst) }
    }
}

impl Plan {
    /// Whether `node` is in one of the stages that run ahead of the others, for the sake of a deadline.
    pub fn is_urgent(&self, node: NodeId) -> bool {
        self.schedule == Schedule::Priority && self.nodes[node].deadline.is_some()
    }

    /// How many stages those are. They are the first.
    pub fn urgent_stages(&self) -> usize {
        self.stages.partition_point(|stage| self.is_urgent(stage.groups[0][0]))
    }
}
