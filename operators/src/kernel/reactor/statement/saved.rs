//! The stored form of one statement in one partition, and its size.

use serde::{Deserialize, Serialize};

use super::super::automaton::SavedAutomaton;
use super::super::recognize::SavedRecognizer;
use super::super::results::SavedResults;
use super::super::revival::Revival;
use super::super::window::SavedView;
use super::{Alarms, Automaton, Facts, Main, Recognizer, Results, State, SubselectState, ViewState};
use crate::aggregate::sliding::{SavedTotal, Sliding};
use crate::data::size::Size;

#[derive(Serialize, Deserialize)]
pub(in crate::kernel::reactor) struct SavedState {
    views: Vec<SavedView>,
    subselects: Vec<(SavedView, Vec<SavedTotal>)>,
    automaton: Option<SavedAutomaton>,
    recognizer: Option<SavedRecognizer>,
    results: SavedResults,
}

impl State {
    pub fn save(&self) -> SavedState {
        let Main { views, automaton, recognizer, results } = &self.main;
        let subselect = |one: &SubselectState| (one.view.save(), one.totals.iter().map(Sliding::save).collect());
        SavedState {
            views: views.iter().map(ViewState::save).collect(),
            subselects: self.subselects.iter().map(subselect).collect(),
            automaton: automaton.as_deref().map(Automaton::save),
            recognizer: recognizer.as_deref().map(Recognizer::save),
            results: results.save(),
        }
    }

    pub fn restore(
        saved: SavedState,
        revival: &Revival<'_>,
        facts: &Facts<'_>,
        alarms: &mut Alarms<'_>,
    ) -> Option<Self> {
        let mut state = Self::new(revival.plan);
        let Self { subselects, main } = &mut state;
        main.views.iter_mut().zip(saved.views).for_each(|(view, saved)| *view = ViewState::restore(saved, revival));
        for ((subselect, plan), (view, totals)) in
            subselects.iter_mut().zip(&revival.plan.subselects).zip(saved.subselects)
        {
            let totals = plan.totals.iter().zip(totals).map(|(total, saved)| Sliding::restore(total, saved));
            *subselect =
                SubselectState { view: ViewState::restore(view, revival), totals: totals.collect::<Option<_>>()? };
        }
        if let Some(automaton) = saved.automaton {
            main.automaton = Some(Box::new(Automaton::restore(automaton, revival, facts, alarms)?));
        }
        main.recognizer = saved.recognizer.map(|saved| Box::new(Recognizer::restore(saved, revival)));
        main.results = Results::restore(saved.results, revival)?;
        Some(state)
    }

    /// It rises with the instances and attempts that it holds, of which one event can add any number.
    #[inline]
    pub fn breadth(&self) -> usize {
        let Main { automaton, recognizer, .. } = &self.main;
        automaton.as_ref().map_or(0, |automaton| automaton.most_instances())
            + recognizer.as_ref().map_or(0, |recognizer| recognizer.added_attempts)
    }
}

impl Size for State {
    fn heap(&self, sample: usize) -> usize {
        let Main { views, automaton, recognizer, results } = &self.main;
        let subselects = self.subselects.iter().map(|one| one.view.heap(sample) + one.totals.heap(sample));
        let views = views.iter().map(|view| view.heap(sample)).chain(subselects);
        views.sum::<usize>() + automaton.heap(sample) + recognizer.heap(sample) + results.heap(sample)
    }
}
