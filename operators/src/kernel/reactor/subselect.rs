//! A subselect: a view, and the query over it that an outer expression asks.

use epl_compiler::Value;
use epl_compiler::plan::reactor::{Subselect, SubselectResult};

use super::tuple::{Delta, Env, Facts, Item};
use super::window::ViewState;
use crate::aggregate::sliding::Sliding;

#[derive(Default)]
pub(super) struct SubselectState {
    pub view: ViewState,
    /// Kept up to date as tuples come and go, unless they depend on the outer tuple. Empty until the first comes.
    pub totals: Vec<Sliding>,
}

fn fresh_totals(plan: &Subselect) -> Vec<Sliding> {
    plan.totals.iter().map(Sliding::new).collect()
}

fn add(plan: &Subselect, totals: &mut [Sliding], env: Env<'_>, item: &Item, enters: bool) {
    if env.holds(&plan.condition) {
        plan.totals.iter().zip(totals).for_each(|(total, state)| env.update(total, state, item.id, enters));
    }
}

impl SubselectState {
    pub fn is_blank(&self) -> bool {
        self.view.is_blank() && self.totals.is_empty()
    }

    pub fn apply(&mut self, plan: &Subselect, delta: &Delta, facts: &Facts<'_>) {
        self.view.reindex(&facts.plan.views[plan.view], delta, facts);
        if plan.is_correlated || plan.totals.is_empty() {
            return;
        } else if self.totals.is_empty() {
            self.totals = fresh_totals(plan);
        }
        for (items, enters) in [(&delta.entered, true), (&delta.left, false)] {
            items.iter().for_each(|item| add(plan, &mut self.totals, facts.of(&item.tuple), item, enters));
        }
    }

    pub fn evaluate(&self, plan: &Subselect, outer: &Env<'_>) -> Value {
        let candidates = self.view.find(&outer.key(&plan.probe));
        if plan.totals.is_empty() {
            let rows = candidates
                .map(|item| outer.with(&item.tuple))
                .filter(|env| env.holds(&plan.condition) && env.holds(&plan.having));
            return result(plan, rows);
        }
        let mut own = Vec::new();
        if self.totals.is_empty() {
            own = fresh_totals(plan);
            candidates.for_each(|item| add(plan, &mut own, outer.with(&item.tuple), item, true));
        }
        let states = plan.totals.iter().zip(self.totals.iter().chain(&own));
        let totals: Vec<Value> = states.map(|(total, state)| outer.facts.settle(state.value(total))).collect();
        result(plan, Some(Env { totals: &totals, ..*outer }).filter(|env| env.holds(&plan.having)).into_iter())
    }
}

fn result<'a>(plan: &Subselect, mut rows: impl Iterator<Item = Env<'a>>) -> Value {
    match plan.result {
        SubselectResult::Exists => rows.next().is_some().into(),
        SubselectResult::List => Value::List(rows.map(|env| env.value(&plan.select)).collect()),
        SubselectResult::Single => {
            rows.next().filter(|_| rows.next().is_none()).map_or(Value::Null, |env| env.value(&plan.select))
        }
    }
}
