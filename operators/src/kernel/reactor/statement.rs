//! One statement in one partition: its source, its results, and the rows that one reaction gives.

mod saved;

use std::cmp::Ordering;

use epl_compiler::Value;
use epl_compiler::plan::reactor::{Every, Source, Statement, Window};
use foldhash::HashSet;

pub(super) use self::saved::SavedState;
use super::alarms::{Alarms, Wake};
use super::automaton::{Automaton, Run};
use super::event::Event;
use super::few::Few;
use super::given::Given;
use super::pairs;
use super::recognize::Recognizer;
use super::results::{Candidate, Candidates, Results};
use super::subselect::SubselectState;
use super::tuple::{Delta, Facts, Item, Key, Tuple};
use super::warm::{Warm, reach};
use super::window::ViewState;
use crate::aggregate::sliding::total_order;

/// What a statement reacts to.
#[derive(Clone, Copy)]
pub(super) enum Stimulus<'a> {
    /// Its partition begins.
    Start,
    Event(&'a Event<'a>),
    /// Its timers of one time.
    Timers(&'a [Wake]),
    /// So many matches of its pattern, which was run as a table.
    Matches(u32),
}

impl Stimulus<'_> {
    /// Whether it is what the statement's source gives, with no work left for the source to do.
    pub fn is_tuples(&self, plan: &Statement) -> bool {
        matches!((self, &plan.source), (Self::Matches(_), _) | (Self::Event(_), Source::Stream))
    }
}

/// The reaction of a statement that only projects to a stimulus that is its tuples. It needs no state.
pub(super) fn project(stimulus: Stimulus<'_>, Reaction { facts, given, .. }: Reaction<'_, '_>) {
    let (plan, view) = (facts.plan, &facts.plan.views[0]);
    let (entry, count) = match (stimulus, view.tap) {
        (Stimulus::Event(event), Some((_, tag))) => (Some((tag, event.row())), 1),
        (Stimulus::Matches(count), _) => (None, count),
        _ => unreachable!("the caller has checked"),
    };
    let env = facts.of(entry.as_slice());
    for _ in (0..count).filter(|_| [&view.filter, &plan.condition, &plan.having].iter().all(|test| env.holds(test))) {
        given.select(env, false);
    }
}

pub(super) struct State {
    subselects: Vec<SubselectState>,
    main: Main,
}

struct Main {
    /// The views of the source.
    views: Few<ViewState, 1>,
    automaton: Option<Box<Automaton>>,
    recognizer: Option<Box<Recognizer>>,
    results: Results,
}

/// What a reaction works with.
pub(super) struct Reaction<'a, 't> {
    pub facts: &'a Facts<'a>,
    pub alarms: &'a mut Alarms<'t>,
    /// Whether the planner found the partition's key in the statement itself.
    pub is_implied: bool,
    pub given: &'a mut Given,
    /// Room to work in. It is empty between updates.
    pub candidates: &'a mut Candidates,
}

impl Warm for State {
    #[inline(always)]
    fn warm(&self, steps: usize) {
        let Main { views, automaton, recognizer, results } = &self.main;
        match &views[..] {
            [only] => only.warm(steps),
            views => reach(views, steps),
        }
        reach(&self.subselects, steps);
        reach(automaton.as_deref(), steps);
        reach(recognizer.as_deref(), steps);
        results.warm(steps);
    }
}

impl Warm for SubselectState {
    #[inline(always)]
    fn warm(&self, steps: usize) {
        self.view.warm(steps);
    }
}

impl State {
    pub fn new(plan: &Statement) -> Self {
        let views = (plan.subselects.len()..plan.views.len()).map(|_| ViewState::default()).collect();
        let subselects = plan.subselects.iter().map(|_| SubselectState::default()).collect();
        Self { subselects, main: Main { views, automaton: None, recognizer: None, results: Results::default() } }
    }

    /// Hands it a pattern that has outgrown its table.
    pub fn adopt(&mut self, automaton: Automaton) {
        self.main.automaton = Some(Box::new(automaton));
    }

    /// Whether it would react as a new one does.
    pub fn is_blank(&self, is_implied: bool) -> bool {
        /// The instances of `every a=A -> ...` when no attempt is under way.
        const IDLE: usize = 3;
        let Main { views, automaton, recognizer, results } = &self.main;
        automaton.as_ref().is_none_or(|automaton| is_implied && automaton.instances() == IDLE)
            && views.iter().all(ViewState::is_blank)
            && recognizer.as_ref().is_none_or(|recognizer| recognizer.is_blank())
            && results.is_blank()
            && self.subselects.iter().all(SubselectState::is_blank)
    }

    pub fn react(&mut self, stimulus: Stimulus<'_>, reaction: Reaction<'_, '_>) {
        let Reaction { facts, alarms, is_implied, given, candidates } = reaction;
        // A subselect's window takes an event before the statement does.
        for (plan, state) in facts.plan.subselects.iter().zip(&mut self.subselects) {
            let mut delta = Delta::default();
            feed_view(&mut state.view, plan.view, stimulus, (facts, alarms), &mut delta);
            state.apply(plan, &delta, facts);
        }
        self.main.react(
            stimulus,
            &mut Reaction {
                facts: &Facts { subselects: &self.subselects, ..*facts },
                alarms,
                is_implied,
                given,
                candidates,
            },
        );
    }
}

/// Adds to `delta` what `stimulus` makes enter and leave the view at `index`.
#[inline(always)]
fn feed_view(
    state: &mut ViewState,
    index: usize,
    stimulus: Stimulus<'_>,
    (facts, alarms): (&Facts<'_>, &mut Alarms<'_>),
    delta: &mut Delta,
) {
    match (stimulus, facts.plan.views[index].tap) {
        (Stimulus::Event(event), Some((tap, tag))) if event.passes(&facts.plan.taps[tap]) => {
            state.insert(index, Tuple::from_iter([(tag, event.row())]), facts, alarms, delta);
        }
        (Stimulus::Timers(wakes), _) => {
            for wake in wakes {
                if let Wake::Window(view, key) = wake
                    && *view == index
                {
                    state.wake(index, Key::from_slice(key), facts, alarms, delta);
                }
            }
        }
        _ => {}
    }
}

impl Main {
    fn react(&mut self, stimulus: Stimulus<'_>, reaction: &mut Reaction<'_, '_>) {
        let facts = reaction.facts;
        let wakes = if let Stimulus::Timers(wakes) = stimulus { wakes } else { &[] };
        let mut delta = Delta::default();
        feed_view(&mut self.views[0], 0, stimulus, (facts, reaction.alarms), &mut delta);
        match &facts.plan.source {
            Source::Stream => self.update(&mut delta, reaction),
            Source::Pattern(_) => {
                self.update(&mut delta, reaction);
                for tuple in self.matches(stimulus, reaction) {
                    delta = Delta::default();
                    self.views[0].insert(0, tuple, facts, reaction.alarms, &mut delta);
                    self.update(&mut delta, reaction);
                }
            }
            Source::Join(join) => {
                let mut right = Delta::default();
                feed_view(&mut self.views[1], 1, stimulus, (facts, reaction.alarms), &mut right);
                let deltas = [&delta, &right];
                let mut pairs = pairs::apply(join, deltas, &mut self.views, facts);
                if join.unidirectional.is_some_and(|side| !deltas[side].is_empty()) {
                    self.results.reset_totals(facts.plan);
                }
                self.update(&mut pairs, reaction);
            }
            Source::Recognize(plan) => {
                let recognizer = self.recognizer.get_or_insert_default();
                delta = recognizer.apply(plan, &delta, facts, reaction.alarms);
                for wake in wakes {
                    if let Wake::Interval(key) = wake {
                        delta.entered.extend(recognizer.wake(plan, key.clone(), facts).entered);
                    }
                }
                self.update(&mut delta, reaction);
            }
        }
        if let (Some((_, Every::Period(period))), true) = (facts.plan.output, wakes.contains(&Wake::Output)) {
            self.flush(false, reaction);
            reaction.alarms.set(facts.now + period, Wake::Output);
        }
    }

    fn matches(&mut self, stimulus: Stimulus<'_>, reaction: &mut Reaction<'_, '_>) -> Few<Tuple, 1> {
        let (facts, is_new) = (reaction.facts, self.automaton.is_none());
        let Source::Pattern(nodes) = &facts.plan.source else { unreachable!("the source is a pattern") };
        match stimulus {
            Stimulus::Matches(count) => return (0..count).map(|_| Tuple::new()).collect(),
            // The timers of a pattern's window or output may fire while the pattern itself is in a table.
            Stimulus::Timers(_) if is_new => return Few::new(),
            _ => {}
        }
        let automaton = self.automaton.get_or_insert_default();
        let mut run = Run { automaton, nodes, facts, alarms: reaction.alarms, matches: Few::new() };
        if is_new {
            run.start_pattern();
        }
        match stimulus {
            Stimulus::Event(event) => run.offer(|tap| event.passes(&facts.plan.taps[tap]), || event.row()),
            Stimulus::Timers(wakes) => wakes.iter().for_each(|wake| {
                if let Wake::Pattern(serial, id) = wake {
                    run.wake(*serial, *id);
                }
            }),
            Stimulus::Start | Stimulus::Matches(_) => {}
        }
        run.matches
    }

    #[inline]
    fn update(&mut self, delta: &mut Delta, reaction: &mut Reaction<'_, '_>) {
        if delta.is_empty() {
            return;
        }
        let has_one_group = reaction.is_implied && !reaction.facts.plan.totals.is_empty();
        let is_due = self.results.update(delta, has_one_group, (reaction.facts, reaction.alarms), reaction.candidates);
        give(reaction.candidates, reaction.facts, reaction.given);
        if is_due {
            self.flush(true, reaction);
        }
    }

    /// During an update, a batch window still shows the batch that it is releasing.
    fn flush(&mut self, is_in_update: bool, reaction: &mut Reaction<'_, '_>) {
        let facts = reaction.facts;
        let contents = || -> Option<Vec<Item>> {
            match &facts.plan.source {
                Source::Join(join) => Some(pairs::contents(join, &self.views, facts)),
                Source::Recognize(_) => None,
                _ if is_in_update
                    && matches!(facts.plan.views[0].window, Window::LengthBatch(_) | Window::TimeBatch(_)) =>
                {
                    Some(self.views[0].last_batch().unwrap_or_default().to_vec())
                }
                _ => (facts.plan.views[0].window != Window::Unbounded)
                    .then(|| self.views[0].items().into_iter().cloned().collect()),
            }
        };
        give(&mut self.results.flush(contents, facts), facts, reaction.given);
    }
}

/// Turns one set of candidates into rows: `select`, `order by`, `distinct` and `limit`.
fn give(candidates: &mut Candidates, facts: &Facts<'_>, given: &mut Given) {
    let plan = facts.plan;
    for (candidates, has_left) in candidates.iter_mut().zip([false, true]).filter(|side| !side.0.is_empty()) {
        if !plan.order_by.is_empty() {
            let keys = |candidate: &Candidate| {
                plan.order_by.iter().map(|key| candidate.env(facts).value(&key.0)).collect::<Vec<Value>>()
            };
            let mut keyed: Vec<_> = candidates.drain(..).map(|candidate| (keys(&candidate), candidate)).collect();
            keyed.sort_by(|a, b| {
                let mut orders =
                    a.0.iter()
                        .zip(&b.0)
                        .zip(&plan.order_by)
                        .map(|((a, b), key)| if key.1 { total_order(b, a) } else { total_order(a, b) });
                orders.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
            });
            candidates.extend(keyed.into_iter().map(|entry| entry.1));
        }
        if plan.is_distinct {
            let mut seen = HashSet::default();
            candidates.retain(|candidate| seen.insert(candidate.env(facts).key(&plan.select).0));
        }
        let (skipped, most) = plan.limit.unwrap_or((0, u64::MAX));
        for candidate in candidates.iter().skip(skipped as usize).take(most as usize) {
            given.select(candidate.env(facts), has_left);
        }
        candidates.clear();
    }
}
