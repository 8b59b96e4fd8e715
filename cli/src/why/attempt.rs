//! One replay of the input to one probe, and what it puts to the test.

use epl_compiler::relax::{Obstacle, Trial, Tuning};

use super::recording::Variation;

/// What may be to blame.
#[derive(Clone, Copy)]
pub(super) enum Suspect<'a> {
    Clause(&'a Obstacle),
    Lateness,
    /// `--until` has left events out.
    Cutoff,
    /// The clock stopped too soon.
    End,
    /// The input began too late for an open start.
    Outset,
}

#[derive(Clone, Copy)]
pub(super) struct Attempt<'a> {
    /// There is none where the rows are only wanted as matches.
    pub suspect: Option<Suspect<'a>>,
    pub trial: &'a Trial,
    pub tuning: Tuning,
    pub variation: Variation,
}

impl<'a> Attempt<'a> {
    /// `trial` as it is, on the run as it was.
    pub fn of(trial: &'a Trial) -> Self {
        let (tuning, variation) = Default::default();
        Self { suspect: trial.obstacle.as_ref().map(Suspect::Clause), trial, tuning, variation }
    }

    pub fn obstacle(&self) -> Option<&'a Obstacle> {
        if let Some(Suspect::Clause(obstacle)) = self.suspect { Some(obstacle) } else { None }
    }
}
