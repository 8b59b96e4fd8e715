//! A pattern that keeps no event and no timer, as a table of states.
//!
//! A partition then needs one word for it, and an event one look-up. The table is filled as states are met, by
//! running the ordinary automaton, so the two cannot disagree.

use epl_compiler::plan::reactor::{PatternOperator, Source, Statement};
use foldhash::HashMap;

use super::automaton::Automaton;

/// The most taps on one stream, since each doubles the table.
pub(super) const MOST_TAPS: usize = 6;
/// A pattern whose instances pile up has no end of states. Past these sizes a partition gets its own automaton.
const MOST_STATES: usize = 4096;
const MOST_INSTANCES: usize = 64;

#[derive(Clone, Copy)]
pub(super) struct Transition {
    pub next: u32,
    pub matches: u32,
}

impl Transition {
    pub const UNKNOWN: Self = Self { next: u32::MAX, matches: u32::MAX };
}

#[derive(Default)]
pub(super) struct States {
    automata: Vec<Automaton>,
    by_shape: HashMap<Vec<u64>, u32>,
}

impl States {
    /// Whether a statement's pattern can be run this way.
    pub fn suit(statement: &Statement) -> bool {
        let Source::Pattern(nodes) = &statement.source else { return false };
        let forgets = |operator: &PatternOperator| match operator {
            PatternOperator::Event(filter) => filter.tag.is_none() && filter.condition.is_none(),
            PatternOperator::Every | PatternOperator::Not | PatternOperator::And | PatternOperator::Or => true,
            PatternOperator::FollowedBy | PatternOperator::Repeat(..) => true,
            _ => false,
        };
        let taps_of = |input: usize| statement.taps.iter().filter(|tap| tap.input == input).count();
        nodes.iter().all(|node| forgets(&node.operator))
            && statement.subselects.is_empty()
            && statement.taps.iter().all(|tap| taps_of(tap.input) <= MOST_TAPS)
    }

    pub fn automaton(&self, state: u32) -> &Automaton {
        &self.automata[state as usize]
    }

    pub fn all(&self) -> &[Automaton] {
        &self.automata
    }

    /// The number of the state that `automaton` is in, if there is room for it.
    pub fn number(&mut self, automaton: &Automaton) -> Option<u32> {
        let shape = (automaton.instances() <= MOST_INSTANCES).then(|| automaton.shape())?;
        self.by_shape.get(&shape).copied().or_else(|| {
            let number = (self.automata.len() < MOST_STATES).then_some(self.automata.len() as u32)?;
            self.automata.push(automaton.clone());
            self.by_shape.insert(shape, number);
            Some(number)
        })
    }
}
