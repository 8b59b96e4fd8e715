//! The probes of a SODSQL query.

mod conditions;
mod operators;
mod readers;
mod usage;

use std::rc::Rc;

pub(super) use self::readers::{of_stream, readers};
use self::usage::{Usage, sites, usages};
use super::duplicates::deduplications;
use super::setting::{Setting, role_column};
use super::terms::{Event, call, list, literal};
use super::{GROUP, Obstacle, PARTITION, PROBE, Role, Subject, Trial, add_columns};
use crate::analyze::Gap;
use crate::diagnostic::Span;
use crate::plan::{Cardinality, END_TIME};
use crate::syntax::ast::{Composite, Expr, Name, Pattern, PatternKind, Query, Statement, Throttle, Ties};

struct Relaxer<'a> {
    setting: Setting<'a>,
    /// The query with a probe's name, and with no `INTO`, `BATCHMODE` or `THROTTLE`.
    base: Query,
    /// The last two of those.
    holds: (Option<Span>, Option<Throttle>),
    aliases: Vec<(Event, Usage)>,
    columns: Vec<(String, Expr)>,
    /// Whether the matches of an event depend on nothing further than `WITHIN` from it.
    is_local: bool,
}

pub(super) fn subject(query: &Query, setting: Setting<'_>) -> Subject {
    let mut written = Query { name: Some(Name { text: PROBE.into(), span: query.span }), ..query.clone() };
    (written.into, written.deadline) = (Vec::new(), None);
    let is_moment = |site: &Pattern| {
        matches!(site.kind, PatternKind::Composite(Composite::Rel(_) | Composite::Per(_) | Composite::Tim(_), _))
    };
    let is_timed = sites(&query.pattern).iter().any(|site| is_moment(site.1));
    let uses_state = written.expressions().any(|expr| setting.context.uses_state(expr));
    let mut used = Vec::new();
    usages(&query.pattern, Usage::Plain, &mut used);
    let declared = |name: &Name| query.from.iter().find(|alias| alias.name.text == name.text);
    let event = |&(name, usage): &(&Name, Usage)| Some((setting.event(name, &declared(name)?.stream), usage));
    let mut relaxer = Relaxer {
        setting,
        base: Query { batchmode: None, throttle: None, ..written.clone() },
        holds: (query.batchmode, query.throttle.clone()),
        aliases: used.iter().filter_map(event).collect(),
        columns: Vec::new(),
        is_local: !is_timed && !uses_state && query.from.iter().all(|alias| !setting.stream(&alias.stream).is_written),
    };
    let roles = relaxer.add_roles();

    let mut levels = vec![Trial::of(relaxer.probe(written.clone()))];
    if written.throttle.take().is_some() {
        levels.push(Trial { obstacle: Some(Obstacle::Throttle), ..Trial::of(relaxer.probe(written)) });
    }
    levels.extend(query.batchmode.map(|span| Trial {
        holds: (None, query.throttle.clone()),
        ..relaxer.trial(|_| (), Obstacle::Batchmode, span)
    }));

    let shapes = || setting.checked.branches.iter().map(|branch| &branch.shape);
    let open_start = query.within.map(|within| within.0).filter(|_| shapes().any(|shape| shape.has_open_start()));
    let has_open_end = shapes().any(|shape| shape.has_open_end());
    let is_open = open_start.is_some() || has_open_end;
    let mut trials = relaxer.ties();
    trials.extend(sites(&query.pattern).into_iter().filter_map(|(way, site)| relaxer.operator(&way, site)));
    trials.extend(relaxer.conditions());
    trials.extend(query.partition_by.iter().enumerate().filter_map(|(at, key)| relaxer.partition(at, key)));
    // A wider open end only makes a negation stricter, and moves a row that nothing but its time tells from others.
    if !is_open || (!is_timed && relaxer.aliases.iter().filter(|alias| alias.1 != Usage::Negated).count() > 1) {
        trials.extend(relaxer.within());
    }
    let screenings = used.iter().filter_map(|&(name, usage)| Some(relaxer.screening(declared(name)?, usage))).collect();
    let is_negated_start = |gap: &Gap| gap.after.is_empty() && gap.cardinality == Cardinality::Absent;
    let has_negated_start = shapes().flat_map(|shape| &shape.gaps).any(is_negated_start);
    let deduplications = deduplications(setting, &relaxer.changed(|_| ()));
    let has_tables = setting.inquiry.checked.catalog.streams.iter().any(|stream| stream.is_table());
    Subject {
        roles,
        is_timed,
        open_start,
        has_negated_start,
        has_open_end,
        is_self_contained: relaxer.is_local && !has_negated_start && !has_tables && deduplications.is_empty(),
        levels,
        trials,
        deduplications,
        batchings: Vec::new(),
        screenings,
    }
}

impl Relaxer<'_> {
    fn events(&self, usage: Usage) -> impl Iterator<Item = &Event> {
        self.aliases.iter().filter(move |alias| alias.1 == usage).map(|alias| &alias.0)
    }

    fn alias(&self, name: &str) -> Option<&(Event, Usage)> {
        self.aliases.iter().find(|alias| alias.0.name.text == name)
    }

    /// Adds the columns that all probes have.
    fn add_roles(&mut self) -> Vec<Role> {
        let (span, mut roles) = (self.base.span, Vec::new());
        for (event, usage) in &self.aliases {
            let [lineage, start, end] = event.trace();
            let over_list = |(function, value)| call(function, vec![value], span);
            let trace = match usage {
                Usage::Plain => [lineage, start, end],
                Usage::List | Usage::Run if event.has_lineage => {
                    [("collect", lineage), ("min", start), ("max", end)].map(over_list)
                }
                Usage::List | Usage::Run => [lineage, over_list(("min", start)), over_list(("max", end))],
                Usage::Negated | Usage::Unclear => continue,
            };
            let (name, column) = (event.name.text.clone(), role_column(&event.name));
            self.columns.push((column.clone(), list(trace, span)));
            roles.push(Role { name, column, is_identity: *usage != Usage::List });
        }
        let partition = |key: &Name| {
            let values = self.events(Usage::Plain).chain(self.events(Usage::Run)).filter(|event| event.has_lineage);
            let values = values.map(|event| event.field(&key.partition_path(&self.base.from)));
            call("coalesce", values.chain([literal(crate::Value::Null, span)]).collect(), span)
        };
        let keys =
            [(GROUP, self.base.group_by.clone()), (PARTITION, self.base.partition_by.iter().map(partition).collect())];
        let keys = keys.into_iter().filter(|keys| !keys.1.is_empty());
        self.columns.extend(keys.map(|(name, keys)| (name.into(), list(keys, span))));
        roles
    }

    fn probe(&self, query: Query) -> Statement {
        let mut probe = Statement::Query(Box::new(query));
        add_columns(&mut probe, self.columns.iter().cloned());
        probe
    }

    /// The base after `change`.
    fn changed(&self, change: impl FnOnce(&mut Query)) -> Trial {
        let mut query = self.base.clone();
        change(&mut query);
        let local = self.events(Usage::Plain).filter(|event| self.is_local && event.has_lineage);
        let local_ends = local.map(|event| event.field(&[END_TIME])).collect();
        Trial { holds: self.holds.clone(), local_ends, ..Trial::of(self.probe(query)) }
    }

    fn trial(&self, change: impl FnOnce(&mut Query), obstacle: Obstacle, span: Span) -> Trial {
        self.setting.trial(self.changed(change), obstacle, span)
    }

    fn ties(&self) -> Vec<Trial> {
        // An event on a tick needs to be in one window, and `EXTENDED` would only put it in a second.
        let has_ticks = self.aliases.iter().any(|alias| !alias.0.has_lineage);
        let modes = [
            (self.base.ties == Ties::Strict).then_some((Ties::Ordered, "ORDERED")),
            (self.base.ties != Ties::Extended && !has_ticks).then_some((Ties::Extended, "EXTENDED")),
        ];
        let trial = |(ties, word)| self.trial(|query| query.ties = ties, Obstacle::Tie(word), self.base.pattern.span);
        modes.into_iter().flatten().filter(|_| self.aliases.len() > 1).map(trial).collect()
    }

    fn within(&self) -> Option<Trial> {
        let (limit, span) = self.base.within?;
        let dial = move |probe: &mut Statement, wider| {
            if let Statement::Query(query) = probe {
                query.within = Some((wider, span));
            }
        };
        let obstacle = Obstacle::Within { name: "WITHIN {}".into(), limit, is_inclusive: true };
        Some(Trial { dial: Some(Rc::new(dial)), ..self.trial(|_| (), obstacle, span) })
    }
}
